"""The frequency form: a criterion on the lines of measured responses."""
