"""Living within a limit on the process's memory, which counts what threads merely reserve."""

import ctypes
import platform
import resource

from .sources import MB

M_ARENA_MAX = -8


def affordable_threads(threads: int) -> int:
    """Each takes about 40 MB for its stack and BLAS's buffer. They get a fifth of any limit."""
    return max(1, min(threads, _limit() // (200 * MB)))


def affordable_piece() -> int:
    """The most bytes to fetch at once. Python and its libraries take about 300 MB of a limit."""
    return min(128 * MB, max(_limit() - 300 * MB, _limit() // 5) // 6)


def _limit() -> int:
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=2**62)


def share_one_heap() -> None:
    """glibc reserves 64 MB of addresses for each new thread's heap, and RLIMIT_AS counts them."""
    capped = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
    if capped and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
