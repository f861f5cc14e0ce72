"""A job with its data loaded and checked. The API builds one to vet a job, a worker to run it."""
