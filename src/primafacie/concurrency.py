"""Iterators that overlap loading with computing, and keep the results in flight when an input fails."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def prefetch_map[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    buffer_size: int = 4,
    *,
    thread_count: int | None = None,
    initializer: Callable[[], object] | None = None,
) -> Iterator[R]:
    """Like `map`, but computes up to `buffer_size` results ahead in threads.

    If `items` raises, the results already submitted are yielded first. `Executor.map` would drop them.
    """
    errors: list[Exception] = []
    with ThreadPoolExecutor(thread_count or min(buffer_size, 8), initializer=initializer) as pool:
        futures: deque[Future[R]] = deque()
        for item in iterate_until_error(items, errors):
            futures.append(pool.submit(function, item))
            if len(futures) > buffer_size:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    if errors:
        raise errors[0]


def iterate_until_error[T](items: Iterable[T], errors: list[Exception]) -> Iterator[T]:
    """Stop at an exception and append it to `errors`, so that the caller can finish its work in flight."""
    try:
        yield from items
    except Exception as error:
        errors.append(error)
