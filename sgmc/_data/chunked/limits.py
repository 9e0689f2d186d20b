"""Living within a limit on the process's memory, which counts what threads merely reserve."""

import resource

from sgmc._core.memory import soft_limit

from .sources import MB


def affordable_threads(threads: int) -> int:
    """Each takes about 40 MB for its stack and BLAS's buffer, and glibc reserves 64 MB more of
    addresses for its heap. They get a fifth of any limit."""
    return max(1, min(threads, _limit() // (200 * MB), _addresses() // (520 * MB)))


def affordable_reader() -> bool:
    """Whether there are addresses to spare for a thread that reads ahead."""
    return _addresses() > 1000 * MB


def affordable_piece() -> int:
    """The most bytes to fetch at once. Python and its libraries take about 300 MB of a limit."""
    return min(128 * MB, max(_limit() - 300 * MB, _limit() // 5) // 6)


def _limit() -> int:
    return min(_addresses(), soft_limit(resource.RLIMIT_DATA))


def _addresses() -> int:
    return soft_limit(resource.RLIMIT_AS)
