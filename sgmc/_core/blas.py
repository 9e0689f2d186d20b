"""Keeping BLAS to one thread, so that its sums, and with them the draws, ignore the core count."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

# BLAS has one setting for the whole process. Runs on several threads overlap in any order, so only
# the last to leave may put back what the first found.
_guard, _undo = threading.Lock(), ExitStack()
_users: set[object] = set()


@contextmanager
def one_blas_thread(libraries: Any = None) -> Iterator[None]:
    """`libraries` is an earlier result of `find_blas`, to save the search."""
    libraries, user = libraries or find_blas(), object()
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


def find_blas() -> Any:
    """Those that are loaded now."""
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")
