"""A network's kernels against NumPy, however its layers and rows are divided."""

import re

import numpy as np
import pytest
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from network_cases import data

import sgmc
from sgmc._core import Batches
from sgmc._engine import Langevin, Plan
from sgmc._engine.backends.cuda import layout
from sgmc._engine.backends.cuda.arguments import Request
from sgmc._models.mlp import passes
from sgmc._native import sources

KEY, INDEX = 11, 5
BARRIER = re.compile(r"__sync(threads|warp)\(\);")


def estimator(gpu, model, x, batches=None, series=False, multiprocessors=2):
    binding = model.cuda_binding()(model, x.dtype.type, multiprocessors)
    request = Request(gpu.asarray(x), KEY, with_density=batches is None, series=series)
    return binding.estimator(Plan(Langevin(1.0, 1.0), KEY, model.limit(), batches), request)


def totals(estimate):
    return [None if total is None else total.get() for total in estimate(INDEX).totals()]


def points(model, count, dtype=np.float64):
    return np.random.default_rng(1).normal(0, 0.7, (count, model.dim)).astype(dtype)


def assert_matches_numpy(estimate, model, x, batches=None, series=False):
    # It is the second call that is checked, which nothing of the first may reach.
    estimate(0)
    gradient, density = found = totals(estimate)
    tolerance, x = 3e-5 if x.dtype == np.float32 else 1e-11, x.astype(float)
    if batches is None:
        wanted = model.gradient(x)
        np.testing.assert_allclose(density, model.log_density(x), rtol=tolerance)
    elif series:
        drawn = [batches.draw(KEY, 1, INDEX + i) for i in range(len(x))]
        wanted = model.batch_gradient(x, *map(np.concatenate, zip(*drawn, strict=True)), None)
    else:
        wanted = model.batch_gradient(x, *batches.draw(KEY, len(x), INDEX), None)
    np.testing.assert_allclose(gradient, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())
    return found


def make_wide(monkeypatch, model, wide):
    monkeypatch.setattr(passes, "NARROW_WEIGHTS", model.layers.sizes[wide:].sum())


def assert_right_in_either_order(emulator, model, x, *how, **options):
    emulator.backwards = False
    estimate = estimator(emulator, model, x, *how, **options)
    forwards = assert_matches_numpy(estimate, model, x, *how)
    emulator.backwards = True
    np.testing.assert_equal(totals(estimate), forwards)
    return estimate.split


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    hidden=st.lists(st.sampled_from([1, 3, 4, 7, 33, 50]), max_size=3),
    wide=st.integers(0, 4),
    task=st.sampled_from(["regression", "classification"]),
    activation=st.sampled_from(["relu", "tanh"]),
    prior_scale=st.sampled_from([None, 1.5]),
    shape=st.sampled_from([(9, 1), (64, 4), (77, 35)]),
    sparse=st.booleans(),
    dtypes=st.tuples(*[st.sampled_from([np.float32, np.float64])] * 2),
    scheme=st.sampled_from([None, "shuffle", "subset", "replacement"]),
    size=st.sampled_from([1, 8, 9, 41]),
    series=st.booleans(),
    multiprocessors=st.sampled_from([1, 132]),
    buffer=st.sampled_from([1, 2**28]),
)
def test_any_network(
    emulator,
    monkeypatch,
    hidden,
    wide,
    task,
    activation,
    prior_scale,
    shape,
    sparse,
    dtypes,
    scheme,
    size,
    series,
    multiprocessors,
    buffer,
):
    X, y = data(task, *shape)
    X = (X * (X > 0.3) if sparse else X + 3).astype(dtypes[0])
    X = scipy.sparse.csr_array(X) if sparse else X
    model = sgmc.MLP(X, y, hidden, activation=activation, prior_scale=prior_scale)._density
    make_wide(monkeypatch, model, wide)
    monkeypatch.setattr(layout, "BUFFER_BYTES", buffer)
    how = scheme and Batches(min(size, len(y)), scheme, len(y)), series
    x = points(model, 3, dtypes[1])
    split = assert_right_in_either_order(emulator, model, x, *how, multiprocessors=multiprocessors)
    assert split.wide == min(wide, len(hidden) + 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("wide", range(4))
def test_all_the_rows_in_blocks(gpu, monkeypatch, task, wide, dtype):
    model = sgmc.MLP(*data(task, 203, 5), (9, 6), activation="tanh")._density
    make_wide(monkeypatch, model, wide)
    monkeypatch.setattr(layout, "BUFFER_BYTES", 2**16)
    x = points(model, 2, dtype)
    estimate = estimator(gpu, model, x)
    assert_matches_numpy(estimate, model, x)
    assert len(estimate.firsts) > 1 or wide < 2


@pytest.mark.parametrize(
    ("widths", "wide"), [((8, 50, 1), 0), ((784, 100, 10), 1), ((784, 400, 400, 10), 2)]
)
def test_networks_of_real_sizes(gpu, widths, wide):
    X, y = data(rows=70, columns=widths[0])
    y = y if widths[-1] == 1 else np.arange(70) % 10
    model = sgmc.MLP(X.astype(np.float32), y, widths[1:-1], activation="tanh")._density
    x, batches = points(model, 2, np.float32), Batches(32, "shuffle", 70)
    estimate = estimator(gpu, model, x, batches)
    assert_matches_numpy(estimate, model, x, batches)
    assert estimate.split.wide == wide


def test_more_classes_than_shared_memory_holds(gpu):
    model = sgmc.MLP(data(rows=8010)[0], np.arange(8010) % 801, 5, task="classification")._density
    x, batches = points(model, 2), Batches(20, "subset", 8010)
    estimate = estimator(gpu, model, x, batches)
    assert_matches_numpy(estimate, model, x, batches)
    assert estimate.split.blocks.block_bytes > layout.SHARED_BYTES


def test_a_column_far_from_zero_keeps_its_digits_in_float32(gpu):
    X, y = data()
    model = sgmc.MLP(X + 1e9, y, 4, activation="tanh")._density
    x = points(model, 2, np.float32)
    assert_matches_numpy(estimator(gpu, model, x), model, x)


def test_a_sparse_matrix_with_no_entries(gpu):
    model = sgmc.MLP(scipy.sparse.csr_array((60, 3)), data()[1], 4)._density
    x = points(model, 2)
    assert_matches_numpy(estimator(gpu, model, x), model, x)


@pytest.mark.parametrize("wide", [0, 1])
def test_a_diverged_chain_spoils_no_other_and_no_later_gradient(gpu, monkeypatch, task, wide):
    model = sgmc.MLP(*data(task), (5, 3))._density
    make_wide(monkeypatch, model, 2 * wide)
    x = points(model, 2)
    spoilt = np.where([[True], [False]], np.nan, x)
    estimate = estimator(gpu, model, spoilt)
    gradient, density = totals(estimate)
    assert np.isnan(density[0]) and np.isnan(gradient[0]).all() and np.isfinite(gradient[1]).all()
    estimate.structs["request"]["points"][...] = gpu.asarray(x)
    assert_matches_numpy(estimate, model, x)


@pytest.mark.parametrize("wide", [0, 2])
def test_memory_does_not_grow_with_the_rows(emulator, monkeypatch, wide):
    monkeypatch.setattr(layout, "BUFFER_BYTES", 2**17)
    X, y = data(rows=4000)
    model = sgmc.MLP(X, y, (30, 30))._density
    make_wide(monkeypatch, model, wide)
    x = points(model, 2)
    estimator(emulator, model, x)(0)
    assert emulator.peak - X.nbytes - y.nbytes < 2 * layout.BUFFER_BYTES


@given(
    widths=st.lists(st.integers(1, 20_000), min_size=2, max_size=5),
    chains=st.integers(1, 10**5),
    count=st.integers(1, 10**9),
    itemsize=st.sampled_from([4, 8]),
)
def test_any_split_suits_the_kernels(widths, chains, count, itemsize):
    gains = (1.0,) * (len(widths) - 1)
    layers = passes.Layers(tuple(widths), gains, "relu", None, None, learned=True, regression=False)
    wide, rows, tile, _, blocks = passes.split(layers, chains, count, itemsize, 132)
    assert rows % tile == 0 and 1 <= blocks.parts <= rows // tile
    assert blocks.threads // tile in (1, 2, 4, 8, 16, 32) and blocks.threads % 32 == 0
    assert blocks.block_bytes % 8 == 0
    assert blocks.block_bytes <= layout.SHARED_BYTES or wide == len(gains)
    assert wide or rows >= count


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        line
        for name in ("mlp.cuh", "mlp_narrow.cu")
        for line in sources.read(name).splitlines()
        if BARRIER.search(line)
    ],
    ids=lambda line: line.split("// ")[1],
)
def test_removing_any_barrier_is_noticed(emulator, monkeypatch, line):
    emulator.edit = lambda text: text.replace(line + "\n", ";\n")
    X, y = data("classification", 300, 40)
    model = sgmc.MLP(scipy.sparse.csr_array(X * (X > 0)), y, (40, 40))._density
    with pytest.raises(AssertionError, match=r"[Nn]ot equal"):
        for wide in (0, 1):
            make_wide(monkeypatch, model, wide)
            assert_right_in_either_order(emulator, model, points(model, 1), multiprocessors=1)
