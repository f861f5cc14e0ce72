"""Sharing costly work between owners."""

from asyncio import Semaphore
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_thread

T = TypeVar("T")


class Turns:
    """Threads for `each` calls of any one owner at a time, and one more.

    So no owner holds them all, and no more than `each` calls of any other are ahead of a new one.
    """

    def __init__(self, each: int) -> None:
        self._threads = CapacityLimiter(each + 1)
        self._own: defaultdict[str, Semaphore] = defaultdict(lambda: Semaphore(each))

    async def run(self, owner: str, function: Callable[..., T], *arguments: Any) -> T:
        async with self._own[owner]:
            return await to_thread.run_sync(function, *arguments, limiter=self._threads)
