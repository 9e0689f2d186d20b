"""A kill, a full disk or a second writer loses nothing that was committed."""

import errno
import os
import resource
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
from stored_runs import assert_same, committed, kill, resume, sample

import sgmc


@pytest.mark.parametrize(("case", "draws"), [("SGLD", 3000), ("HMC-bounded", 1500)])
def test_sigkill(case, draws, tmp_path):
    folder, whole = tmp_path / "run", sample(case, draws=draws)

    def past(count):
        deadline = time.monotonic() + 60
        while committed(folder) < count and time.monotonic() < deadline:
            time.sleep(0.001)

    left = [kill(case, folder, whole, lambda n=n: past(n), True) for n in (0, 1, draws // 4)]
    assert left[0] is not None
    assert_same(resume(case, folder), whole)


def test_a_running_run_is_committed_and_readable_and_admits_no_second_writer(tmp_path):
    done, traces = threading.Event(), []

    def gradient(x):
        done.wait(0.002)
        return -x

    target, sampler = sgmc.Target(gradient, dim=1, vectorized=True), sgmc.SGLD(0.1)
    options = {"warmup": 0, "seed": 0, "check": False, "store": tmp_path / "run"}

    def stop_when_done(t):
        if done.is_set():
            raise KeyboardInterrupt
        return 1.0

    def write():
        with pytest.warns(sgmc.SamplingWarning, match="Interrupted"):
            traces.append(
                sgmc.sample(target, sgmc.SGLD(0.1, stop_when_done), draws=10**6, **options)
            )

    thread = threading.Thread(target=write)
    thread.start()
    try:
        seen = {}
        while len(seen) < 4 and thread.is_alive():
            time.sleep(0.005)
            if options["store"].exists():
                draws = sgmc.load(options["store"]).draws
                seen[draws.shape[1]] = draws
        with pytest.raises(BlockingIOError, match="Another writer"):
            sgmc.resume(options["store"], target)
        with pytest.raises(BlockingIOError, match="Another writer"):
            sgmc.sample(target, sampler, **options)
    finally:
        done.set()
        thread.join()
    for count, draws in seen.items():
        assert np.array_equal(draws, traces[0].draws[:, :count])


def test_every_listed_file_is_synced_before_its_manifest_appears(tmp_path, monkeypatch):
    synced, fsync, replace = set(), os.fsync, os.replace

    def mark(status):
        return status.st_ino, status.st_size

    def checked(source, destination):
        unsynced = [p.name for p in source.parent.iterdir() if mark(p.stat()) not in synced]
        assert unsynced == ["lock"]
        commits.append(replace(source, destination))

    commits = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.add(mark(os.fstat(file))) or fsync(file))
    monkeypatch.setattr(os, "replace", checked)
    monkeypatch.setattr("sgmc._store.writer.COMMIT_SECONDS", 1e9)
    sample("default", draws=2, chains=1, store=tmp_path / "run")
    assert len(commits) == 2


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_file_that_can_grow_no_more(tmp_path):
    with pytest.raises(OSError, match=r"disk is full.*resume") as caught, files_limited_to(2**22):
        sample("SGHMC", draws=10**5, store=tmp_path)
    assert 0 < committed(tmp_path) == caught.value.trace.draws.shape[1]
    assert_same(resume("SGHMC", tmp_path), sample("SGHMC", draws=10**5))


@pytest.mark.parametrize("call", ["pwrite", "fsync", "replace"])
def test_a_disk_that_fills_at_any_write(call, tmp_path, monkeypatch):
    whole, real = sample("SGHMC-euler", draws=10), getattr(os, call)
    for allowed in range(100):
        folder, calls = tmp_path / str(allowed), iter(range(allowed))

        def limited(*arguments, calls=calls):
            if next(calls, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments)

        try:
            with monkeypatch.context() as patch:
                patch.setattr(os, call, limited)
                sample("SGHMC-euler", draws=4, store=folder)
                resume("SGHMC-euler", folder, draws=6)
            break
        except OSError as error:
            assert error.errno == errno.ENOSPC and "Cannot write the run" in str(error)
        if folder.exists():
            trace = resume("SGHMC-euler", folder)
            assert np.array_equal(trace.draws, whole.draws[:, : trace.settings["draws"]])
    assert 3 < allowed < 99
    assert not list(tmp_path.glob(".*"))
