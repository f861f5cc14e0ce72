"""The numerical package. It knows nothing of HTTP, SQL or Celery.

`core.spec`, `core.problem` and what they import need only pydantic and NumPy, so that the API can
check a job without loading a compiler. `core.run` is what a worker drives.
"""
