"""Datasets, jobs and runs in SQL: the only truth that the API and the workers share.

Every change to a job or its runs locks the job's row first and its owner's row last.
"""
