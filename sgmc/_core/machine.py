"""What the process may take of the machine: memory, threads of its own, and those of BLAS."""

import functools
import os
import resource
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

MB = 2**20
UNLIMITED = 2**62
PAGE = os.sysconf("SC_PAGE_SIZE")


def allowance() -> int:
    """The most bytes that new arrays could take, within the machine and all the limits."""
    addresses, data = soft_limits()
    if min(addresses, data) < UNLIMITED:
        # These limits count what libraries and threads have only reserved, which can be most of it.
        with suppress(OSError):
            pages = [int(field) for field in Path("/proc/self/statm").read_text().split()]
            addresses, data = addresses - pages[0] * PAGE, data - pages[5] * PAGE
    return max(0, min(installed(), addresses, data))


def soft_limits() -> list[int]:
    """The process's limits on its address space and on its data, in bytes."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return [UNLIMITED if limit == resource.RLIM_INFINITY else limit for limit in limits]


@functools.cache
def installed() -> int:
    """The machine's memory, or a container's share of it."""
    return min(os.sysconf("SC_PHYS_PAGES") * PAGE, cgroup_limit(Path("/")))


def cgroup_limit(root: Path) -> int:
    """The tightest limit on this process's control group and those above it, in either version."""
    files = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                if not controllers:
                    files.append(folder / "memory.max")
                elif "memory" in controllers.split(","):
                    files.append("memory" / folder / "memory.limit_in_bytes")
    limit = UNLIMITED
    for file in files:
        # A container sees only some of the folders, and a group with no limit says "max".
        with suppress(OSError, ValueError):
            limit = min(limit, int((root / "sys/fs/cgroup" / file).read_text()))
    return limit


def affordable_threads(threads: int) -> int:
    """Each takes about 40 MB for its stack and BLAS's buffer, and glibc reserves 64 MB more of
    addresses for its heap. They get a fifth of any limit."""
    addresses, data = soft_limits()
    return max(1, min(threads, data // (200 * MB), addresses // (520 * MB)))


# BLAS has one setting for the whole process. Runs on several threads overlap in any order, so only
# the last to leave may put back what the first found.
_guard, _undo = threading.Lock(), ExitStack()
_users: set[object] = set()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """So that BLAS's sums, and with them the draws, do not depend on the number of cores."""
    libraries, user = find_blas(), object()
    try:
        with _guard:
            _users.add(user)
            _undo.enter_context(libraries.limit(limits=1))
        yield
    finally:
        with _guard:
            _users.discard(user)
            if not _users:
                _undo.close()


def find_blas() -> "ThreadpoolController":
    """Those that are loaded now. The search takes milliseconds, so only an import renews it."""
    return _search_for_blas(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _search_for_blas(modules_imported: int) -> "ThreadpoolController":
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")
