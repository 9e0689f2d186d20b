"""Data too large to load: memory maps, and HDF5, Zarr and Dask arrays."""

import pickle
import tracemalloc
from itertools import count

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from support import FAMILIES, assert_correct, regression

import sgmc
from sgmc import _native
from sgmc._adapt import row_weights
from sgmc._core.minibatch import Batches, alias_table
from sgmc._data import chunked

KINDS = ["memmap", "hdf5", "zarr", "dask"]


@pytest.fixture(autouse=True)
def nothing_is_small(monkeypatch):
    monkeypatch.setattr(chunked, "SMALL_BYTES", 0)


@pytest.fixture
def keep(tmp_path):
    """Puts an array in a file, or in Dask's chunks."""
    numbers = count()

    def keep(array, kind="memmap", height=700):
        path = tmp_path / f"{next(numbers)}.npy"
        chunks = (min(height, len(array)), *[2] * (array.ndim - 1))
        if kind == "hdf5":
            with pytest.importorskip("h5py").File(path, "w") as file:
                file.create_dataset("a", data=array, chunks=chunks, compression="lzf")
            return pytest.importorskip("h5py").File(path)["a"]
        if kind == "zarr":
            return pytest.importorskip("zarr").create_array(path, data=array, chunks=chunks)
        if kind == "dask":
            return pytest.importorskip("dask.array").from_array(array, chunks)
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    return keep


class Watched:
    """An array in chunks that notes each read."""

    def __init__(self, array, height):
        self.array, self.reads, self.broken = array, [], np.inf
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, (height, *array.shape[1:])

    def __getitem__(self, rows):
        if len(self.reads) >= self.broken:
            raise OSError("the disk is gone")
        self.reads.append(range(rows.start, rows.stop))
        return self.array[rows]

    def chunks_read(self):
        height = self.chunks[0]
        return [c for rows in self.reads for c in range(rows[0] // height, rows[-1] // height + 1)]


def draws(model, sampler=None, **options):
    options = {"draws": 60, "warmup": 10, "seed": 1, "check": False, **options}
    return sgmc.sample(model, sampler, **options).draws


@given(st.integers(1, 30), st.integers(1, 4), st.lists(st.integers(0, 99)), st.slices(100))
def test_any_rows_come_back_and_no_chunk_is_read_twice_or_in_vain(height, many, rows, part):
    values = np.arange(300).reshape(100, 3).astype(">i2")
    watched = Watched(values, height)
    array = chunked.wrap(watched)
    array.sources[0].span = height * many
    assert np.array_equal(array[np.array(rows, int)], values[rows])
    assert watched.chunks_read() == sorted({row // height for row in rows})
    assert np.array_equal(array[part], values[part])
    array, watched.reads = chunked.wrap(watched), []
    array.sources[0].span = height * many
    total = chunked.fold(lambda block, first: [(first, block[0].sum())], [array], 7)
    assert total == [(at, values[at : at + 7].sum()) for at in range(0, 100, 7)]
    assert watched.chunks_read() == list(range(-(-100 // height)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_tuned_run_is_the_one_on_memory(keep, kind):
    X, y = regression("logistic", 9000, 4)
    model = sgmc.GLM(keep(X, kind, 4000), keep(y, kind, 2500))
    assert isinstance(model._density.rows.X, chunked.Chunked) and isinstance(
        model._density.rows.y, chunked.Chunked
    )
    found, expected = draws(model, sgmc.SGHMC()), draws(sgmc.GLM(X, y), sgmc.SGHMC())
    # Dask adds up its chunks in another order.
    np.testing.assert_allclose(found, expected, 1e-7 if kind == "dask" else 0)


STATED = [
    (sgmc.SGLD(sgmc.PolynomialDecay(1e-4, 1, 0.3)), sgmc.Minibatch(101)),
    (sgmc.SGHMC(0.003, 5.0, n_steps=3), sgmc.Minibatch(33, "subset", 1)),
    (sgmc.SGHMC(0.003, 5.0), sgmc.Minibatch(70, "weighted", 2)),
    (sgmc.HMC(0.003, 3, metropolis=False), sgmc.Minibatch(30, "replacement")),
    (sgmc.SGHMC(0.001, 50.0, integrator="ubu"), sgmc.Minibatch(70)),
    (sgmc.SGNHT(0.003, 5.0), sgmc.Minibatch(70)),
    # These need all the rows.
    (sgmc.HMC(0.003, 2), None),
    (sgmc.AMAGOLD(0.003, 5.0, 2), sgmc.Minibatch(70, "replacement")),
    (sgmc.SGLD(1e-5), sgmc.Minibatch(70, control_variate=1, recentre=9)),
]


@pytest.mark.parametrize(("sampler", "minibatch"), STATED)
def test_a_stated_sampler_gives_the_same_bits_over_many_pieces(keep, sampler, minibatch, dtype):
    X, y = regression("poisson", 1500, 4)
    X, rng = X.astype(dtype), np.random.default_rng(0)
    extras = {"offset": rng.normal(0, 0.1, 1500), "weights": rng.integers(0, 3, 1500)}
    options = {"minibatch": minibatch, "thin": 3, "draws": 40 if minibatch else 5}
    found = draws(sgmc.GLM(keep(X), y, "poisson", **extras), sampler, **options)
    assert np.array_equal(found, draws(sgmc.GLM(X, y, "poisson", **extras), sampler, **options))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_has_its_prior_mode_and_exact_chain(keep, family):
    X, y = regression(family, 300)
    file, memory = sgmc.GLM(keep(np.asfortranarray(X)), keep(y), family), sgmc.GLM(X, y, family)
    assert repr(file) == repr(memory)
    assert np.array_equal(sgmc.laplace(file).cov, sgmc.laplace(memory).cov)
    found, expected = (draws(m, sgmc.HMC(0.02, 2), draws=3, warmup=0) for m in (file, memory))
    np.testing.assert_allclose(found, expected, atol=1e-9)


def records(X):
    return np.rec.fromarrays(X.T, names="a,b,c", formats="i1,>f4,f8").view(np.ndarray)


FORMS = {
    "integers": lambda keep, X: keep(X.astype(np.int8)),
    "half precision": lambda keep, X: keep(X.astype(np.float16)),
    "big-endian": lambda keep, X: keep(X.astype(">f8")),
    "some columns": lambda keep, X: np.asarray(keep(np.c_[X, X]))[:, 3:],
    "reversed": lambda keep, X: keep(X[::-1])[::-1],
    "records": lambda keep, X: keep(records(X)),
    "HDF5 records": lambda keep, X: keep(records(X), "hdf5"),
    "columns": lambda keep, X: {"a": list(X[:, 0]), "b": keep(X[:, 1], "hdf5"), "c": keep(X[:, 2])},
}


@pytest.mark.parametrize("form", FORMS)
def test_any_layout_gives_the_same_draws_also_after_pickling(keep, form):
    X, y = regression("logistic", 20_000)
    X, labels = np.round(X), np.where(y, b"yes", b"no")
    model = sgmc.GLM(FORMS[form](keep, X), keep(labels))
    assert model.classes == ["no", "yes"]
    packed = pickle.dumps(model)
    assert len(packed) < 10_000 or form == "columns"
    expected = draws(sgmc.GLM(X, y), sgmc.SGLD(1e-5), minibatch=20)
    assert np.array_equal(draws(pickle.loads(packed), sgmc.SGLD(1e-5), minibatch=20), expected)


def test_changes_to_a_copy_on_write_map_are_kept(keep):
    X, y = regression("logistic")
    changed = np.load(keep(X).filename, mmap_mode="c")
    changed[:, 1] = X[:, 1] = 2 * X[:, 1]
    assert sgmc.GLM(changed, y).log_density(np.ones(3)) == sgmc.GLM(X, y).log_density(np.ones(3))
    assert np.array_equal(changed, X)


def spoilt(values, *bad):
    values = values.astype(float)
    values[[66_000, 69_999][: len(bad)], ...] = bad
    return values


@pytest.mark.parametrize("kind", ["memmap", "dask"])
def test_bad_data_is_named_as_it_is_in_memory(keep, kind):
    X, y = regression("logistic", 70_000)
    holes = np.c_[X[:, :2], spoilt(X[:, 2], np.nan, np.inf)]
    for message, family, *data in [
        ("Column 2 of X has 2 missing.*row 66000", "logistic", holes, y),
        ("y has 2 missing.*row 66000", "logistic", X, spoilt(y, np.nan, np.nan)),
        ("needs two labels, but y has 3: 0.0, 1.0, 7.0", "logistic", X, spoilt(y, 7)),
        ("y has over 32,768 labels", "softmax", X, X[:, 1]),
        ("counts.*row 66000 holds 0.5", "poisson", X, spoilt(y, 0.5)),
        ("y has shape", "logistic", X, y[1:]),
        ("y must be one column", "logistic", X, X),
        ("X must have rows and columns of real numbers", "logistic", X[:, :, None], y),
    ]:
        with pytest.raises(ValueError, match=message):
            sgmc.GLM(*(keep(part, kind, 40_000) for part in data), family)
    with pytest.raises(ValueError, match=r"weights must not be negative.*row 66000"):
        sgmc.GLM(keep(X, kind, 40_000), y, weights=spoilt(y, -1))
    with pytest.raises(ValueError, match="Column 1 of X has 1 missing"):
        sgmc.GLM(Watched(np.ma.masked_equal(X, X[5, 1]), 1000), y)
    if kind == "dask":
        X = keep(X, kind, 40_000)
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            sgmc.GLM(X[X[:, 1] > 0], y)


def test_replicas_swap_on_all_the_rows(keep):
    X, y = regression("logistic")
    sampler = sgmc.ReplicaExchange(sgmc.SGLD(1e-3), [1, 2], swap_every=5)
    found = draws(sgmc.GLM(keep(X, "hdf5"), y), sampler, minibatch=50, draws=10)
    np.testing.assert_allclose(found, draws(sgmc.GLM(X, y), sampler, minibatch=50, draws=10))


def test_a_run_with_heavy_rows_is_stored_and_resumed(keep, tmp_path, monkeypatch):
    monkeypatch.setattr(row_weights, "MOST_HEAVY", 50)
    model = sgmc.GLM(*map(keep, regression("logistic", 500)))
    options = {"minibatch": sgmc.Minibatch(9, "weighted", 2), "sampler": sgmc.SGLD(1e-3)}
    draws(model, store=tmp_path / "run", draws=30, **options)
    with pytest.warns(sgmc.SamplingWarning, match="too few"):
        resumed = sgmc.resume(tmp_path / "run", model, draws=30, check=True)
    assert np.array_equal(resumed.draws, draws(model, **options))


def test_a_formula_says_that_it_loads(keep):
    X, y = regression("logistic")
    with pytest.warns(sgmc.SamplingWarning, match="formula loads"):
        assert sgmc.GLM.from_formula("y ~ x", {"y": keep(y), "x": keep(X[:, 1])}).dim == 2


def test_a_failed_read_keeps_the_draws_so_far():
    X, y = regression("logistic", 5000)
    watched = Watched(X, 5000)
    model = sgmc.GLM(watched, y)
    watched.broken = len(watched.reads) + 2
    with pytest.raises(OSError, match="disk is gone") as caught:
        draws(model, sgmc.SGLD(1e-5), minibatch=50, draws=500)
    kept = caught.value.trace.draws
    assert 50 < kept.shape[1] < 500
    expected = draws(sgmc.GLM(X, y), sgmc.SGLD(1e-5), minibatch=50, draws=kept.shape[1])
    assert np.array_equal(kept, expected)


@given(st.lists(st.integers(0, 6), min_size=9, max_size=60), st.integers(1, 20))
def test_the_heaviest_rows_get_probabilities_of_their_own(sizes, block):
    sizes = np.array(sizes, float)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_weights, "MOST_HEAVY", 8)
        p, heavy = row_weights.weigh_rows(lambda rows: rows[0], [chunked.wrap(sizes)], block)
    assert np.array_equal(heavy, np.flatnonzero(sizes > np.sort(sizes)[-9]))
    assert p.sum() == pytest.approx(1) and (p > 0).all()
    even = np.sqrt(np.mean(np.delete(sizes, heavy) ** 2))
    if total := sizes[heavy].sum() + even * (len(sizes) - len(heavy)):
        np.testing.assert_allclose(p[:-1], 0.9 * sizes[heavy] / total + 0.1 / len(sizes))


def test_heavy_rows_and_the_rest_are_drawn_without_bias(isa):
    p, heavy = np.array([0.3, 0.02, 0.18, 0.1, 0.4]), np.array([0, 4, 5, 11])
    batches = Batches(101, "weighted", 12, alias_table(p), heavy=heavy)
    rows, scale = _native.kernels().draw_batches(batches, 7, 2, 3, 10, 400)
    stated = batches.draw(7, 3, 15, first_chain=2)
    assert np.array_equal(stated[0], rows[:, 5]) and np.allclose(stated[1], scale[:, 5])
    each = np.full(12, 0.4 / 8)
    each[heavy] = p[:-1]
    np.testing.assert_allclose(scale, 1 / (101 * each[rows]))
    expected = rows.size * each
    assert (np.abs(np.bincount(rows.ravel()) - expected) < 4.5 * np.sqrt(expected)).all()


def logistic_model(X, y):
    def gradient(beta, X, y):
        return (y - special.expit(X @ beta))[:, None] * X

    return sgmc.Model(gradient, data=(X, y), dim=X.shape[1], prior=sgmc.Normal(0, 10))


@pytest.mark.parametrize("kind", ["hdf5", "dask"])
def test_a_model_and_a_network_read_files_too(keep, kind):
    X, y = regression("logistic", 3000)
    kept = keep(X.astype(">f4"), kind, 1700), keep(y, kind, 2000)
    for make, sampler in [
        (logistic_model, sgmc.SGLD(1e-4)),
        (lambda X, y: sgmc.MLP(X, y, 3), sgmc.SGHMC(1e-3, 10.0)),
        (lambda X, y: sgmc.MLP(X, X[:, 1], 3), sgmc.SGHMC(1e-3, 10.0)),
    ]:
        models = make(*kept), make(X.astype("f4"), y)
        assert isinstance(models[0]._density.row_arrays()[0], chunked.Chunked)
        point = np.full(models[0].dim, 0.3)
        np.testing.assert_allclose(*(m.gradient(point) for m in models), 1e-5, 1e-6)
        np.testing.assert_allclose(*(draws(m, sampler, minibatch=100) for m in models), atol=1e-4)
    X[2500, 2] = np.nan
    with pytest.raises(ValueError, match=r"data\[0\] has 1 missing.*row 2500"):
        logistic_model(keep(X, kind), y)


def test_predictions_for_a_file(keep):
    X, y = regression("logistic", 2500)
    trace = sgmc.sample(sgmc.GLM(X[:99], y[:99]), draws=20, seed=0, check=False)
    assert np.array_equal(trace.predict(keep(X, "hdf5")), trace.predict(X))


def test_memory_stays_far_below_a_narrow_file_and_rare_rows_are_heard(keep):
    X, y = regression("logistic", 700_000, 6)
    X[:, 5] = np.arange(len(X)) >= len(X) - 150
    X = X.astype(np.float32)
    kept = keep(X), keep(y)
    sgmc.sample(sgmc.GLM(X[-500:], y[-500:]), sgmc.SGHMC(), seed=0)  # imports
    tracemalloc.start()
    try:
        trace = sgmc.sample(sgmc.GLM(*kept), seed=0, threads=1, draws=600)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert trace.settings["minibatch"].size <= 64
    normal = sgmc.laplace(sgmc.GLM(X, y))
    assert_correct(trace, normal.mode, normal.sd)
