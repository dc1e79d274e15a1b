"""Running a function on threads while its earlier results are in use."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from emface_jax.cores import usable_cores

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_WORKERS = 4  # each one holds a decoded image


def overlapped(
    function: Callable[[_Item], _Result], items: Iterable[_Item], workers: int = 0
) -> Iterator[_Result]:
    """`map`, in order, a few items ahead of its reader."""
    workers = workers or min(usable_cores(), _MOST_WORKERS)
    pending: deque[Future[_Result]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
