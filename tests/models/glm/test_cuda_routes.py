"""Gradients that several kernels share: a dense X's products, and a wide sparse one's scatter."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from cuda_cases import assert_matches_cpu, covariance, regression, regression_data, short_run
from emulator import Traffic
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pairwise import each_pair
from support import DTYPES, FAMILIES, assert_mean, with_a_factor

import sgmc
from sgmc._adapt.batches import prepare_batches
from sgmc._adapt.optimisation import EXACT
from sgmc._core.minibatch import Batches
from sgmc._engine import Langevin, Plan
from sgmc._engine.backends.cpu import CpuBackend
from sgmc._engine.backends.cuda.arguments import Request
from sgmc._engine.backends.cuda.backend import CudaBackend
from sgmc._engine.backends.cuda.layout import BUFFER_BYTES, WARPS_AT_ONCE, Planner
from sgmc._models.glm import cuda, cuda_products
from sgmc._models.glm.cuda_products import Blocking, products_pay

H100 = 132  # multiprocessors
ROUTES, COUPLINGS = ["products", "scatter"], ["kernels", "cublas"]
products = pytest.mark.parametrize("route", ["products"], indirect=True)
scatter = pytest.mark.parametrize("route", ["scatter"], indirect=True)


@pytest.fixture(params=ROUTES)
def route(request, monkeypatch):
    """Sends a small model that way, and gives whether its X should be sparse."""
    if request.param == "scatter":
        monkeypatch.setattr(cuda, "WIDE", 0)
    else:
        monkeypatch.setattr(cuda, "products_pay", lambda *_: True)
        monkeypatch.setattr(cuda_products, "SHORTEST_STRIP", 8)
        monkeypatch.setattr(cuda_products, "LONGEST_STRIP", 16)
    return request.param == "scatter"


@pytest.fixture(params=COUPLINGS)
def couplings(request, monkeypatch):
    """What applies the parts of low rank in a prior or a Hessian."""
    if request.param == "cublas":
        monkeypatch.setattr("sgmc._engine.backends.cuda.coupling.MOST_RANK", 0)


def estimator_of(gpu, model, points, batches=None):
    density = model._density
    plan = Plan(Langevin(1.0, 1.0), 0, density.limit(), batches)
    binding = CudaBackend(density, points.dtype.type, 1).binding
    return binding.estimator(plan, Request(gpu.asarray(points), with_density=not batches))


def evaluate(gpu, model, points):
    return [part.get() for part in estimator_of(gpu, model, points)(0).totals()]


def assert_evaluates(gpu, model, dtype, count=4):
    points = np.random.default_rng(0).normal(0, 0.5, (count, model.dim)).astype(dtype)
    gradient, density = evaluate(gpu, model, points)
    exact = points.astype(float)
    rounding = 1e-11 if dtype == "float64" else 2e-6
    wanted = model._density.gradient(exact)
    np.testing.assert_allclose(gradient, wanted, rtol=0, atol=rounding * np.abs(wanted).max())
    wanted = model._density.log_density(exact)
    tolerance = rounding * np.abs(wanted).max()
    np.testing.assert_allclose(np.diff(density), np.diff(wanted), rtol=0, atol=tolerance)


def priors(name, size):
    return {
        "default": (None, None),
        "flat": (sgmc.Flat(), sgmc.Flat()),
        "joint": (sgmc.Normal(0.3, cov=covariance(size) / 50), sgmc.Normal(1, cov=[[0.1]])),
        "student_t": (sgmc.StudentT(3, 0.1, 0.2), sgmc.Normal(0, 0.5)),
        "laplace": (sgmc.Laplace(0.1, 0.2), sgmc.Laplace(0, 0.5)),
    }[name]


@each_pair(
    family=FAMILIES,
    name=["default", "flat", "joint", "student_t", "laplace"],
    route=ROUTES,
    dtype=DTYPES,
    indirect=["route"],
)
def test_each_family_and_prior(gpu, route, family, name, dtype):
    prior, scale_prior = priors(name, 5)
    options = {"scale_prior": scale_prior} if regression(family)._density.scale_prior else {}
    assert_evaluates(gpu, regression(family, sparse=route, prior=prior, **options), dtype)


@each_pair(
    columns=[16, 48, 49, 300],
    family=["gaussian", "softmax"],
    route=ROUTES,
    couplings=COUPLINGS,
    indirect=["route", "couplings"],
)
def test_joint_priors_of_any_rank(gpu, route, couplings, family, columns):
    prior = sgmc.Normal(0.3, cov=covariance(columns) / 50)
    assert_evaluates(gpu, regression(family, 150, columns, route, prior=prior), "float64")


@each_pair(family=FAMILIES, route=ROUTES, dtype=DTYPES, indirect=["route"])
def test_exact_runs(gpu, route, family, dtype):
    trace = assert_matches_cpu(regression(family, sparse=route), sgmc.HMC(0.06, 2), dtype)
    assert trace.stats["acceptance"].any()


@pytest.mark.parametrize(
    ("sampler", "minibatch"),
    [
        (sgmc.MALA(0.01), None),
        (sgmc.AMAGOLD(0.3, 0.5, 3, mass=covariance(5)), 20),
        (sgmc.SGLD(2e-3), sgmc.Minibatch(9, control_variate=1, recentre=4)),
    ],
    ids=["mala", "amagold", "recentre"],
)
def test_other_users_of_all_the_rows(gpu, route, sampler, minibatch):
    assert_matches_cpu(regression(sparse=route), sampler, minibatch=minibatch)


@scatter
@each_pair(family=FAMILIES, order=[0, 1, 2], dtype=DTYPES)
def test_control_variates(gpu, route, family, order, dtype):
    minibatch = sgmc.Minibatch(67, "weighted", order)
    model = regression(family, sparse=True)
    assert_matches_cpu(model, sgmc.SGLD(2e-3), dtype, minibatch=minibatch, chains=2)


@scatter
@pytest.mark.parametrize("size", [1, 33, 150])
@pytest.mark.parametrize("scheme", ["shuffle", "subset", "replacement", "weighted"])
def test_each_scheme(gpu, route, scheme, size):
    model = regression(rows=150, columns=20, sparse=True)
    assert_matches_cpu(model, sgmc.SGLD(1e-3), minibatch=sgmc.Minibatch(size, scheme))


@cache
def tuned_for_a_factor(family):
    X, y = with_a_factor(family, 1500, 105)
    y[X[:, [5, 9]].sum(axis=1) > 0] = 0
    model = sgmc.GLM(X, y, family)._density
    fit = model.laplace(map, EXACT)
    walls, minibatch = model.walls(fit.metric, 1.0, map), sgmc.Minibatch(32, "weighted", 2)
    batches = prepare_batches(model, minibatch, fit, map, walls)
    assert batches.expansion.hessian.hub is not None and batches.n_exact and model.prior.coupling
    return model, Plan(Langevin(1.0, 1.0), 0, model.limit(), batches, fit.metric)


@scatter
@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_a_series_with_an_arrow_and_exact_rows(gpu, route, couplings, family):
    model, plan = tuned_for_a_factor(family)
    points = np.random.default_rng(0).normal(size=(3, model.dim))
    ours, theirs = (
        kind(model, np.float64, 1).gradients(plan, points, 2**40)
        for kind in (CudaBackend, CpuBackend)
    )
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9 * np.abs(theirs).max())


@settings(
    max_examples=25,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    family=st.sampled_from(["poisson", "student_t", "softmax"]),
    rows=st.integers(12, 300),
    columns=st.sampled_from([1, 2, 9, 33, 290]),
    points=st.integers(2, 7),
    buffer=st.sampled_from([1, 2**10, 2**12, 2**14, 2**20]),
)
def test_any_shapes_blocks_and_groups(gpu, route, family, rows, columns, points, buffer):
    model = regression(family, rows, columns, route, prior=sgmc.Normal(0, 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuda_products, "BUFFER_BYTES", buffer * points)
        assert_evaluates(gpu, model, "float64", points)


@products
def test_groups_of_points_share_their_working_space(emulator, route, monkeypatch):
    monkeypatch.setattr(cuda_products, "BUFFER_BYTES", 2**16)
    monkeypatch.setattr(cuda_products, "SHORTEST_STRIP", 512)
    monkeypatch.setattr(cuda_products, "LONGEST_STRIP", 512)
    model, peaks = regression("logistic", 512, 2), []
    for points in (7, 70):
        evaluate(emulator, model, np.zeros((points, 2)))
        peaks.append(emulator.peak)
    assert peaks[0] > 2**15 and peaks[1] < 1.5 * peaks[0]


def test_more_classes_than_shared_memory_holds(gpu, route):
    X = regression_data("logistic", 140, 2, route)[0]
    model = sgmc.GLM(X, np.arange(140) % 70, "softmax", sgmc.Normal(0, 1))
    assert_evaluates(gpu, model, "float64")


@pytest.mark.parametrize("family", ["logistic", "negative_binomial", "softmax"])
def test_the_order_of_threads_changes_no_bit(emulator, route, family):
    """To the threads, families differ only in having a scale, or several predictors."""
    model = regression(family, 300, 40, route)
    runs = [(sgmc.HMC(0.02, 2), None)]
    if route:
        runs.append((sgmc.SGLD(1e-3), sgmc.Minibatch(200, "weighted", 2)))
    for sampler, minibatch in runs:
        options = {"chains": 2, "draws": 2, "thin": 1, "minibatch": minibatch}
        emulator.backwards = False
        forwards = assert_matches_cpu(model, sampler, **options)
        emulator.backwards = True
        backwards = short_run(model, sampler, "cuda", **options)
        np.testing.assert_array_equal(forwards.draws, backwards.draws)
    assert ("glm_scatter" if route else "glm_scores", 6, 128) in {s[:3] for s in emulator.launched}


@pytest.mark.parametrize(
    ("route", "sampler", "minibatch", "bias"),
    [
        ("products", None, None, 0),
        ("scatter", None, None, 0),
        pytest.param("scatter", sgmc.SGHMC(), 16, 0.02, marks=pytest.mark.slow),
    ],
    ids=["products", "scatter", "minibatch"],
    indirect=["route"],
)
def test_a_tuned_run_has_the_exact_posterior(gpu, route, sampler, minibatch, bias):
    """Under a flat prior, Poisson rates of separate groups have gamma posteriors.

    The `bias` allowed is the 2% that the tuner aims for.
    """
    group = np.arange(30) % 2
    y = np.random.default_rng(0).poisson(1 + 2 * group)
    X = scipy.sparse.csr_array(np.eye(2)[group]) if route else np.eye(2)[group]
    model = sgmc.GLM(X, y, "poisson", sgmc.Flat())
    trace = sgmc.sample(
        model, sampler, minibatch=minibatch, backend="cuda", chains=16, draws=300, seed=3
    )
    totals = np.bincount(group, y)
    mean, variance = scipy.special.digamma(totals) - np.log(15), scipy.special.zeta(2, totals)
    z = (trace.draws - mean) / variance**0.5
    assert_mean(z, 0, bias)
    assert_mean(z**2, 1, bias)


@products
def test_a_missing_wait_for_the_couplings_is_noticed(emulator, route):
    barrier = "__syncthreads();   // `inner` is whole"
    emulator.edit, emulator.backwards = lambda text: text.replace(barrier, ""), True
    with pytest.raises(AssertionError, match="Not equal"):
        assert_evaluates(emulator, regression(columns=40, sparse=route), "float64")


def test_a_point_that_is_not_finite_spoils_only_its_own_estimate(gpu, route):
    model, points = regression("gaussian", sparse=route), np.full((3, 6), 0.1)
    points[0, 1], points[1, 0] = np.nan, np.inf
    gradient, density = evaluate(gpu, model, points)
    assert not np.isfinite(gradient[:2, :5]).any() and not np.isfinite(density[:2]).any()
    np.testing.assert_allclose(gradient[2:], model._density.gradient(points[2:]), rtol=1e-11)


def test_an_estimate_that_was_cut_short_leaves_nothing_behind(emulator, route, monkeypatch):
    estimate = estimator_of(emulator, regression(sparse=route), np.full((2, 5), 0.1))
    whole = estimate(0).gradient.get()
    with monkeypatch.context() as patch:
        patch.setattr("sgmc._models.glm.cuda_sums.Sums.close", lambda _: None)
        estimate(0)
    np.testing.assert_array_equal(estimate(0).gradient.get(), whole)


@scatter
@pytest.mark.parametrize("size", [1e-200, 1e-8, 1e8, 1e100])
def test_fixed_point_keeps_the_digits_of_any_units(gpu, route, size):
    """Every score has one sign and every entry is its column's largest, so totals meet their bound.
    One column is empty, and one has an entry in one row."""
    units = np.array([1e-40, 1, -1e40, 0, 3])
    X = np.tile(units, (200, 1))
    X[1:, 4] = 0
    model = sgmc.GLM(scipy.sparse.csr_array(X), np.arange(200) % 2, prior=sgmc.Normal(0, 1))
    rows = model._density.rows._replace(y=np.ones(200), weights=np.full(200, size))
    model._density.rows = rows
    gradient, _ = evaluate(gpu, model, np.zeros((1, 5)))
    np.testing.assert_allclose(gradient[0], size * X.sum(axis=0) / 2, rtol=1e-14)


def test_float32_products_keep_their_digits_over_many_rows(gpu, monkeypatch):
    """Sorted responses take a running sum to half the number of rows, and back."""
    monkeypatch.setattr(cuda, "products_pay", lambda *_: True)
    rows, rng = 2**19 + 77, np.random.default_rng(0)
    X = np.c_[np.ones(rows), rng.normal(size=rows)].astype(np.float32)
    model = sgmc.GLM(X, np.arange(rows) < rows / 2, prior=sgmc.Normal(0, 1))
    points = rng.normal(0, 2 / rows**0.5, (3, 2)).astype(np.float32)
    gradient, density = evaluate(gpu, model, points)
    exact, sd = points.astype(float), rows**0.5 / 2
    np.testing.assert_allclose(gradient, model.gradient(exact), rtol=0, atol=1e-3 * sd)
    np.testing.assert_allclose(np.diff(density), np.diff(model.log_density(exact)), atol=1e-3)


def work_of(emulator, estimate):
    """The launches of one estimate, with CuPy's own as "operations". It must move nothing."""
    emulator.launched.clear()
    operations, moved = Traffic.operations, Traffic.bytes_up + Traffic.bytes_down
    estimate(0)
    assert Traffic.bytes_up + Traffic.bytes_down == moved
    launches = Counter(name for name, *_ in emulator.launched)
    return launches + Counter(operations=Traffic.operations - operations)


@products
@pytest.mark.parametrize("points", [1, 100])
def test_all_the_points_share_two_products(emulator, route, points):
    model = regression(rows=64, prior=sgmc.Normal(0, 1))
    work = work_of(emulator, estimator_of(emulator, model, np.zeros((points, 5))))
    assert work == {"operations": 2, "glm_scores": 1, "glm_strips": 1, "glm_close": 1}


@scatter
def test_a_joint_prior_and_an_arrow_take_no_launches_of_their_own(emulator, route):
    model, plan = tuned_for_a_factor("poisson")
    request = Request(emulator.zeros((4, model.dim), float))
    estimate = CudaBackend(model, np.float64, 1).binding.estimator(plan, request)
    assert work_of(emulator, estimate) == {"glm_scatter": 2, "glm_close": 1}


def wide(columns):
    rng, rows = np.random.default_rng(0), 300
    places = np.repeat(np.arange(rows), 4), rng.integers(columns, size=4 * rows)
    X = scipy.sparse.csr_array((rng.normal(size=4 * rows), places), (rows, columns))
    return sgmc.GLM(X, rng.random(rows) < 0.5, prior=sgmc.Normal(0, 1))


def test_a_wide_sparse_model_matches_the_cpu(gpu, dtype):
    assert_matches_cpu(wide(5003), sgmc.SGLD(1e-2), dtype, minibatch=40)


@pytest.mark.parametrize("size", [8, 300])
def test_a_wide_minibatch_holds_one_total_and_spreads_its_coordinates(emulator, size):
    model, held = wide(50_000), []
    emulator.cuda.Device().attributes["MultiProcessorCount"] = H100
    points = np.zeros((2, model.dim))
    backend = CudaBackend(model._density, np.float64, 1)
    plan = Plan(Langevin(1.0, 1.0), 0, model._density.limit(), Batches(size, "shuffle", 300))
    request = Request(emulator.asarray(points))
    for _ in range(2):  # The first also moves the model.
        free = emulator.cuda.runtime.memGetInfo()[0]
        held.append(backend.binding.estimator(plan, request))
    assert free - emulator.cuda.runtime.memGetInfo()[0] < 2.1 * points.nbytes
    assert work_of(emulator, held[1]) == {"glm_scatter": 2, "glm_close": 1}
    clearing, adding, closing = (blocks for _, blocks, *_ in emulator.launched)
    assert min(clearing, closing) > H100 and adding <= 6


def on_an_h100(rows, columns, predictors=1):
    model = {"X": {"columns": columns}, "predictors": predictors}
    dim = columns * predictors
    return model, Planner(dim, rows, 4, WARPS_AT_ONCE * H100, 8 * dim + 512 + 384 * predictors)


@pytest.mark.parametrize(
    ("rows", "columns", "chains", "pay"),
    [
        (10**7, 64, 4096, True),
        (10**7, 64, 4, True),
        (10**4, 1000, 4, True),
        (10**3, 50, 10**6, True),
        (10**7, 64, 1, False),
        (10**7, 3, 4096, False),
        (10**3, 10, 4, False),
        (10**3, 10, 4096, False),
    ],
)
def test_where_products_pay(rows, columns, chains, pay):
    assert products_pay(*on_an_h100(rows, columns), chains) == pay


@settings(deadline=None, derandomize=True)
@given(st.integers(1, 10**9), st.integers(1, 10**5), st.integers(1, 100), st.integers(1, 10**7))
def test_a_block_fits_the_buffer_whatever_the_sizes(rows, columns, predictors, chains):
    points, length, strip = Blocking.of(*on_an_h100(rows, columns, predictors), chains)
    assert 1 <= points <= chains and (length == rows or length % strip == 0)
    assert 4 * points * predictors * (2 * length + -(-length // strip) * columns) <= BUFFER_BYTES


@pytest.mark.parametrize("rows", [10**5, 10**7])
def test_a_tall_thin_product_has_a_strip_for_every_multiprocessor(rows):
    blocking = Blocking.of(*on_an_h100(rows, 20), 4)
    assert blocking.rows / blocking.strip >= H100


@pytest.mark.hardware
def test_sizes_that_choose_these_routes(hardware, dtype):
    tall = regression(rows=200_003, columns=40)
    assert_matches_cpu(tall, sgmc.SGLD(1e-5), dtype, chains=67, draws=2, thin=1, warmup=0)
    assert_matches_cpu(wide(1_000_003), sgmc.SGLD(1e-2), dtype, minibatch=100, chains=2, thin=1)
