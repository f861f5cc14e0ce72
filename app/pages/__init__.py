"""The job list, the report of a job and the API's reference. They load nothing from elsewhere."""
