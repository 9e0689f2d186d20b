"""How much memory the process may take: the least of the machine's, its cgroup's and its own."""

import functools
import os
import resource
from contextlib import suppress
from pathlib import Path

UNLIMITED = 2**62
PAGE = os.sysconf("SC_PAGE_SIZE")


def allowance() -> int:
    """The most bytes that new arrays could take."""
    addresses, data = soft_limit(resource.RLIMIT_AS), soft_limit(resource.RLIMIT_DATA)
    if min(addresses, data) < UNLIMITED:
        # These limits count what libraries and threads have only reserved, which can be most of it.
        with suppress(OSError):
            pages = [int(field) for field in Path("/proc/self/statm").read_text().split()]
            addresses, data = addresses - pages[0] * PAGE, data - pages[5] * PAGE
    return max(0, min(installed(), addresses, data))


def soft_limit(kind: int) -> int:
    limit = resource.getrlimit(kind)[0]
    return UNLIMITED if limit == resource.RLIM_INFINITY else limit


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
