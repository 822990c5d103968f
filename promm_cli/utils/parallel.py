"""The usable CPU count, and an ordered thread-pool map in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def get_cpu_count() -> int:
    """The CPUs that this process may use, under its affinity mask and its container's cgroup quota."""
    from loky import cpu_count

    return int(cpu_count())


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int, buffer_size: int | None = None
) -> Iterator[R]:
    """A lazy `map` that runs at most `buffer_size` items ahead of its consumer, by default two for each thread."""
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, items, buffersize=buffer_size or 2 * thread_count)
