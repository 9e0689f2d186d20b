"""Data and runs away from where they began: in other formats, processes and threads."""

import os
import pickle
import threading
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context

import numpy as np
import pytest
import threadpoolctl

import sgmc
from sgmc._core import machine
from sgmc._core.machine import one_blas_thread
from sgmc._data.chunked import ahead

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(5000, 110))
Y = X[:, 0] + RANDOM.logistic(size=len(X)) > 0
LABELS = np.where(Y, "sí", "no")
AT = np.full(110, 0.01)
BRIEF = {"draws": 2, "warmup": 0, "chains": 1, "seed": 0, "check": False}


def on_file(kind, values):
    """Under a relative name."""
    if kind == "zarr":
        return pytest.importorskip("zarr").create_array("X", data=values, compressors=None)
    if kind == "hdf5":
        return pytest.importorskip("h5py").File("X", "w").create_dataset("X", data=values)
    values.tofile("X")
    return np.memmap("X", values.dtype, "r", shape=values.shape)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def by_rows(monkeypatch):
    monkeypatch.setattr("sgmc._data.chunked.SMALL_BYTES", 0)


@pytest.mark.usefixtures("by_rows")
@pytest.mark.parametrize("form", ["variable", "bytes", "boxed bytes"])
def test_text_labels_as_files_give_them(form):
    if form == "variable":
        labels = LABELS.astype(np.dtypes.StringDType())
    else:
        labels = np.char.encode(LABELS).astype("S" if form == "bytes" else object)
    for design in (X, on_file("map", X)):
        model = sgmc.GLM(design, labels)
        assert model.classes == ["no", "sí"]
        assert np.allclose(model.gradient(AT), sgmc.GLM(X, Y).gradient(AT))


@pytest.mark.usefixtures("by_rows")
@pytest.mark.parametrize("kind", ["map", "hdf5", "zarr"])
def test_a_file_is_recognised_when_opened_again_by_name(kind):
    model = sgmc.GLM(on_file(kind, X), Y)
    sent = pickle.dumps(model)
    assert np.array_equal(pickle.loads(sent).gradient(AT), model.gradient(AT))
    os.rename("X", "moved")
    with pytest.raises(ValueError, match="path that all workers share"):
        pickle.loads(sent).gradient(AT)
    other = on_file(kind, -X)
    with pytest.raises(ValueError, match="data found there is different"):
        pickle.loads(sent).gradient(AT)
    assert other.shape == X.shape


@pytest.mark.usefixtures("by_rows")
def test_a_closed_hdf5_file():
    model = sgmc.GLM(data := on_file("hdf5", X), Y)
    data.file.close()
    with pytest.raises(ValueError, match="has been closed"):
        sgmc.sample(model)


class Unwelcome:
    """Pickles, but cannot be unpickled, like a function from a module that workers lack."""

    def __call__(self, x):
        return -x

    def __reduce__(self):
        return int, ("no such module",)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_target_that_workers_cannot_open_leaves_their_pool_working():
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        with pytest.raises(ValueError, match="no such module"):
            sgmc.sample(sgmc.Target(Unwelcome(), dim=1), sgmc.SGLD(0.1), executor=pool, **BRIEF)
        assert pool.submit(abs, -1).result() == 1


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


def test_few_addresses_mean_no_more_threads(monkeypatch):
    monkeypatch.setattr(machine, "soft_limits", lambda: [400 * 2**20, machine.UNLIMITED])
    assert machine.affordable_threads(8) == 1
    assert set(ahead(lambda _: threading.get_ident(), range(3))) == {threading.get_ident()}


def test_every_listed_file_is_synced_before_its_manifest_appears(monkeypatch):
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
    model = sgmc.GLM(X[:100, :2], Y[:100])
    sgmc.sample(model, store="run", **BRIEF)
    assert len(commits) == 2


def test_predicting_does_not_load_stored_draws():
    model, options = sgmc.GLM(X[:200], Y[:200]), BRIEF | {"draws": 5000, "chains": 2}
    trace = sgmc.sample(model, sgmc.SGLD(1e-4), minibatch=2, store="run", **options)
    tracemalloc.start()
    try:
        linear, peak = trace.predict(X[:2], kind="linear"), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.allclose(linear, X[:2] @ trace.mean())
    assert peak < trace.draws.nbytes / 2


def test_documents_as_pairs_are_not_taken_for_matrices():
    documents = [[(0, 1), (1, 2)], [(0, 3), (2, 1), (3, 1)]]
    for counts in (documents, iter(documents)):
        with pytest.raises(TypeError, match=r"\(word, count\) pairs"):
            sgmc.LDA(counts, 2)


def test_topics_opened_without_their_model():
    sgmc.sample(sgmc.LDA(np.eye(4), 2, topic_prior=0.1), store="run", **BRIEF)
    with pytest.raises(AttributeError, match=r"load\(path, target\)"):
        sgmc.load("run").top_words()
    with pytest.raises(ValueError, match="needs the target"):
        sgmc.load("run").to_arviz()
