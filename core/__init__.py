"""The numerical package. It knows nothing of HTTP, SQL or Celery.

`core.schema`, `core.problem` and what they import need only pydantic and NumPy, so that the API can
check a job without loading a compiler. `core.jobs.run` is what a worker drives.
"""
