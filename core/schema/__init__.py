"""The schema of jobs and results, shared by the API and the numerics."""
