"""Stored runs: the format, kills, and every fault of the disk or the files."""

import errno
import json
import os
import resource
import shutil
import threading
import time
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stored_runs import CASES, assert_same, committed, kill, logistic, resume, sample
from support import regression

import sgmc
from sgmc._engine import driver
from sgmc._store import files, schema
from sgmc._store import writer as stored


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A run with a metric, weighted rows, a control variate and a schedule."""
    folder = tmp_path_factory.mktemp("original")
    sampler = sgmc.SGHMC(sgmc.PolynomialDecay(0.02, 10, 0.1), 5.0, mass=[1, 2, 3])
    options = {"minibatch": sgmc.Minibatch(16, "weighted", 2), "seed": 0, "check": False}
    sgmc.sample(logistic(), sampler, draws=100, store=folder, **options)
    return folder


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def refused(folder, error, match):
    before = contents(folder)
    for attempt in (lambda: sgmc.load(folder), lambda: sgmc.resume(folder, logistic(), draws=5)):
        with pytest.raises(error, match=match):
            attempt()
    assert contents(folder) == before


def test_numpy_alone_reads_it(run):
    manifest, trace = json.loads((run / "manifest.json").read_text()), sgmc.load(run)
    arrays = {path.name: np.load(path, allow_pickle=False) for path in run.glob("*.npy")}
    assert {*manifest["files"]} == {*arrays, "names.json"}
    assert np.array_equal(arrays["draws.npy"].swapaxes(0, 1), trace.draws)
    assert np.array_equal(arrays["schedule.npy"][:, 0], trace.stats["step_size"])
    assert arrays[manifest["state"]]["momentum"].shape == (4, 3)
    assert tuple(json.loads((run / "names.json").read_text())) == trace.names
    assert manifest["settings"]["friction"] == 5


def test_without_its_target(run):
    trace, full = sgmc.load(run), sgmc.load(run, logistic())
    assert isinstance(trace.draws, np.memmap) and not trace.draws.flags.writeable
    assert str(trace.summary()) == str(full.summary())
    assert "logistic regression on 500 rows" in str(trace.summary())
    assert trace.to_arviz().posterior["x1"].shape == (4, 100)
    trace.plot_schedule()
    plt.close("all")
    new = np.ones((2, 3))
    for use in ("check_bias", "sampling_threshold", "stein_discrepancy"):
        getattr(full, use)()
        with pytest.raises(ValueError, match=rf"{use} needs the target.*load\(path, target\)"):
            getattr(trace, use)()
    with pytest.raises(ValueError, match="needs the target"):
        trace.predict(new)
    assert full.predict(new).shape == (2,)


@pytest.mark.parametrize("case", ["MLP", "LDA"])
def test_a_model_with_results_of_its_own(case, tmp_path):
    trace = sample(case, draws=10, store=tmp_path)
    assert "load(path, target)" in str(sgmc.load(tmp_path).summary())
    assert str(sgmc.load(tmp_path, CASES[case][0]()).summary()) == str(trace.summary())
    if case == "LDA":
        with pytest.raises(ValueError, match="needs the target"):
            sgmc.load(tmp_path).mean()


def test_names_stay_text_and_shapes_are_kept(tmp_path):
    shapes = {"@": (), '../"é\n': (2, 2)}
    model = sgmc.Model(
        lambda p, y: {"@": y - p["@"], '../"é\n': 0},
        data=np.arange(5.0),
        parameters=shapes,
        prior=sgmc.Normal(0, 1),
    )
    trace = sgmc.sample(model, sgmc.SGLD(0.01), draws=5, warmup=0, check=False, store=tmp_path)
    loaded = sgmc.load(tmp_path)
    assert loaded.names == trace.names
    for name, shape in shapes.items():
        assert loaded[name].shape == (4, 5, *shape)


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
        lambda inner: st.lists(inner).map(tuple) | st.dictionaries(st.sampled_from("ab"), inner),
        max_leaves=6,
    )
)
def test_values_survive_as_strict_json(value):
    text = json.dumps(schema.encode(value, None), allow_nan=False)
    assert repr(schema.decode(json.loads(text), None)) == repr(value)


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


def test_a_running_run_is_committed_and_readable_and_admits_no_second_writer(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "COMMIT_SECONDS", 0)
    monkeypatch.setattr(driver, "CHUNK_SECONDS", 0)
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


def test_a_path_that_is_taken(run, tmp_path):
    before = contents(run)
    with pytest.raises(FileExistsError, match=r"already exists.*sgmc\.resume"):
        sample("SGHMC", store=run)
    for path in (tmp_path, run / "names.json"):
        with pytest.raises(FileExistsError, match="not an empty folder"):
            sample("SGHMC", store=path)
    assert contents(run) == before
    assert os.listdir(tmp_path) == ["run"]


def test_bad_paths(tmp_path):
    for store, error in ((True, TypeError), ("", ValueError), ("s3://bucket/run", ValueError)):
        with pytest.raises(error, match="store must be the path"):
            sample("SGHMC", store=store)
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(FileNotFoundError, match="no stored run"):
            sgmc.load(path)
        with pytest.raises(FileNotFoundError, match="no stored run"):
            resume("SGHMC", path)
    assert not os.listdir(tmp_path)


def test_a_refused_call_leaves_the_path_free(tmp_path):
    with pytest.raises(ValueError, match="Metropolis"):
        sgmc.sample(logistic(), sgmc.HMC(), minibatch=10, store=tmp_path / "run")
    assert not os.listdir(tmp_path)


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_run_larger_than_its_disk(run, tmp_path):
    never = sgmc.Target(lambda x: pytest.fail("Tuning began."), dim=3000)
    with pytest.raises(ValueError, match=r"would take 96,000\.0 GB.*GB free.*thin"):
        sgmc.sample(never, draws=10**9, store=tmp_path / "new" / "run")
    assert os.listdir(tmp_path) == ["run"]
    before = contents(run)
    with pytest.raises(ValueError, match=r"would take 96,000\.0 GB"):
        sgmc.resume(run, logistic(), draws=10**12)
    assert contents(run) == before


@pytest.mark.parametrize("more", [None, 3, 50])
@pytest.mark.parametrize("order", [1, -1])
def test_a_hard_linked_copy_goes_on_alone(order, more, tmp_path):
    sample("SGLD", draws=10, store=tmp_path / "a")
    folders = [
        tmp_path / "a",
        shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=os.link),
    ]
    backup = shutil.copytree(tmp_path / "a", tmp_path / "c", copy_function=os.link)
    before, (first, second) = contents(backup), folders[::order]
    resume("SGLD", first, draws=20)
    resume("SGLD", second, draws=more)
    assert_same(sgmc.load(first), sample("SGLD", draws=30))
    assert_same(sgmc.load(second), sample("SGLD", draws=10 + (more or 0)))
    assert contents(backup) == before


def test_a_hard_linked_copy_of_a_running_run(tmp_path):
    live, copy, options = tmp_path / "live", tmp_path / "copy", {"seed": 0, "check": False}
    still = sgmc.SGLD(0.1, lambda t: 1.0)

    def meddling(t):
        if t > 40 and not copy.exists():
            shutil.copytree(live, copy, copy_function=os.link)
            sgmc.resume(copy, target, draws=5, sampler=still)
            with pytest.raises(BlockingIOError, match="Another writer"):
                sgmc.resume(live, target, sampler=still)
        return 1.0

    target = sgmc.Gaussian(0.0, 1.0)
    whole = sgmc.sample(target, still, draws=100, warmup=0, **options).draws
    sgmc.sample(target, still, draws=20, warmup=0, store=live, **options)
    with pytest.MonkeyPatch.context() as patch:
        # A commit would remove the state's file while it is being linked.
        patch.setattr(stored.StoredDraws, "_commit_soon", lambda self: None)
        sgmc.resume(live, target, draws=80, sampler=sgmc.SGLD(0.1, meddling))
    assert np.array_equal(sgmc.load(live).draws, whole)
    assert np.array_equal(sgmc.load(copy).draws, whole[:, :25])


def test_symbolic_links(run, tmp_path):
    before, linked = contents(run), shutil.copytree(run, tmp_path / "b", copy_function=os.symlink)
    refused(linked, ValueError, "symbolic link.*cp -rL")
    assert contents(run) == before
    (tmp_path / "whole").symlink_to(run)
    sgmc.resume(tmp_path / "whole", logistic(), draws=5)
    assert committed(run) == 105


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


@pytest.mark.parametrize("fault", ["truncated", "altered", "missing"])
def test_any_damaged_file(fault, run):
    for name, data in contents(run).items():
        if name == "lock" or (name, fault) == ("manifest.json", "missing"):
            continue
        (run / name).unlink()
        if fault != "missing":
            altered = data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]
            (run / name).write_bytes(data[:-9] if fault == "truncated" else altered)
        refused(run, ValueError, f"damaged.*{name}")
        (run / name).write_bytes(data)
    sgmc.load(run)


@pytest.mark.parametrize(("old", "new"), [(b"<f8", b"<i8"), (b"4, 3)", b"3, 4)"), (b"{", b"[")])
def test_an_altered_header(old, new, run):
    (run / "draws.npy").write_bytes((run / "draws.npy").read_bytes().replace(old, new, 1))
    refused(run, ValueError, r"header of draws\.npy has been altered")


def test_opening_without_reading_the_draws(run):
    np.load(run / "draws.npy", "r+")[5] = 0
    assert not sgmc.load(run, verify=False).draws[:, 5].any()
    os.truncate(run / "draws.npy", 1000)
    with pytest.raises(ValueError, match="truncated"):
        sgmc.load(run, verify=False)


def rewrite(run, keys, value):
    """As another program might: with a right checksum."""
    place = manifest = files.read_manifest(run)
    for key in keys[:-1]:
        place = place[key]
    place[keys[-1]] = value
    (run / "manifest.json").write_text(json.dumps(manifest | {"crc32": files.checksum(manifest)}))


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["version"], 3, "version 3, which is newer.*Upgrade"),
        (["plan", "dynamics", "@"], "os.system", "newer version"),
        (["plan", "later_field"], 1, "newer version"),
        (["format"], "other", "not the manifest"),
        (["state"], "../state-0.npy", "damaged"),
        (["draws"], 101, "damaged"),
        (["draws"], 50, "damaged"),
        (["thin_iterations"], 0, "damaged"),
        (["request", "chains"], 5, "damaged.*position"),
        (["settings", "dtype"], "float32", "damaged"),
        (["plan", "batches", "n_rows"], 10**6, "damaged.*minibatch"),
        (["plan", "batches", "weighting"], None, "damaged.*weighting"),
        (["plan", "batches", "weighting", "order"], None, "damaged.*weighting"),
        (["plan", "batches", "weighting", "basis", "forward", "dim"], 9, "damaged.*linear map"),
        (["plan", "basis", "forward", "dim"], 300, "damaged.*linear map"),
        (["plan", "limit"], [1.0], "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_used(keys, value, message, run):
    rewrite(run, keys, value)
    refused(run, ValueError, message)


def test_an_alias_table_that_points_outside_the_data(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "runs" / "1" / "friction", tmp_path / "run")
    (run / "lock").touch()
    name = files.read_manifest(run)["plan"]["batches"]["alias"]["file"]
    table = np.load(run / name)
    table["other"][3] = 500
    rewrite(run, ["files", name], files.write_array(run / name, table)._asdict())
    refused(run, ValueError, "alias table")


def test_tables_are_written_once(run):
    before = {path: path.stat().st_mtime_ns for path in run.glob("array-*")}
    sgmc.resume(run, logistic(), draws=5)
    assert before == {path: path.stat().st_mtime_ns for path in run.glob("array-*")}
    assert len(list(run.glob("state-*"))) == 1


def test_memory_stays_flat(tmp_path):
    model, peaks = sgmc.Gaussian(np.zeros(100), 1.0), []
    for draws in (1000, 10_000):
        tracemalloc.start()
        sgmc.sample(model, sgmc.SGLD(0.1), draws=draws, check=False, store=tmp_path / str(draws))
        sgmc.load(tmp_path / str(draws)).sd()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < min(1.3 * peaks[0], 10_000 * 4 * 100 * 8 / 4)


def test_data_in_a_file_is_the_same_data(tmp_path):
    X, y = regression("logistic", 70_000, 8)
    np.save(tmp_path / "X.npy", X)
    options = {"minibatch": 8, "warmup": 0, "seed": 0, "check": False}
    sgmc.sample(sgmc.GLM(X, y), sgmc.SGLD(1e-6), draws=5, store=tmp_path / "run", **options)
    trace = sgmc.resume(tmp_path / "run", sgmc.GLM(np.load(tmp_path / "X.npy", "r"), y), draws=5)
    assert_same(trace, sgmc.sample(sgmc.GLM(X, y), sgmc.SGLD(1e-6), draws=10, **options))
