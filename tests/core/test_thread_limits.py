"""The threads that BLAS and sgmc may use."""

import sys
import threading
from contextlib import ExitStack
from types import ModuleType

import threadpoolctl

from sgmc._core import machine
from sgmc._core.machine import one_blas_thread
from sgmc._data.chunked import ahead


def test_overlapping_runs_hold_blas_to_the_end_and_then_restore_it():
    def threads():
        found = threadpoolctl.threadpool_info()
        return {library["num_threads"] for library in found if library["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(2, "blas"), ExitStack() as first:
        before = threads()
        first.enter_context(one_blas_thread())
        with one_blas_thread():
            first.close()
            assert threads() <= {1}
        assert threads() == before


def test_only_an_import_renews_the_search_for_blas(monkeypatch):
    machine.find_blas()  # which may itself import something
    found = machine.find_blas()
    assert machine.find_blas() is found
    monkeypatch.setitem(sys.modules, "another_blas", ModuleType("another_blas"))
    assert machine.find_blas() is not found


def test_few_addresses_mean_no_more_threads(monkeypatch):
    monkeypatch.setattr(machine, "soft_limits", lambda: [400 * 2**20, machine.UNLIMITED])
    assert machine.affordable_threads(8) == 1
    assert set(ahead(lambda _: threading.get_ident(), range(3))) == {threading.get_ident()}
