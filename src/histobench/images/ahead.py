"""Run work in threads, a little ahead of the code that uses its results."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Done = TypeVar("Done")
_MAX_READERS = 8


def work_ahead(work: Callable[[Item], Done], items: Iterable[Item], threads: int) -> Generator[Done, None, None]:
    """Yield `work(item)` for each item in order, computed in threads that stay only a few items ahead."""
    pending: deque[Future[Done]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def read_ahead(read: Callable[[Item], Done], items: Iterable[Item], share: float = 0.5) -> Generator[Done, None, None]:
    """Read items on this share of the cores, while a model has the rest. Close the generator before the file."""
    return work_ahead(read, items, min(_MAX_READERS, max(1, int((os.cpu_count() or 1) * share))))
