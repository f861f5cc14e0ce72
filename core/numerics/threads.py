"""One BLAS thread while a job computes, whatever the caller's settings.

A threaded product sums in an order that depends on the number of threads, so the same job would
round differently from one machine to the next, and a resumed run would not equal an unbroken one.
"""

from contextlib import AbstractContextManager
from typing import cast

# SciPy has a BLAS of its own, which compiled kernels call. The controller sees only loaded ones.
import scipy.linalg  # noqa: F401
from threadpoolctl import ThreadpoolController

_LIBRARIES = ThreadpoolController().select(user_api="blas")


def one_thread() -> AbstractContextManager[object]:
    """Limit BLAS to one thread, and restore the caller's setting afterwards."""
    return cast(AbstractContextManager[object], _LIBRARIES.limit(limits=1))
