"""A run goes on with the target that it was made on, and refuses any other."""

import math
import pickle

import numpy as np
import pytest
from stored_runs import assert_same
from support import regression

import sgmc

X, Y = regression("logistic", 3000)


def changed(array, row, value):
    array = array.copy()
    array[row] = value
    return array


OTHERS = {
    "one value": (lambda: sgmc.GLM(changed(X, (1234, 1), np.nextafter(X[1234, 1], 9)), Y), "data"),
    "one label": (lambda: sgmc.GLM(X, changed(Y, 2999, ~Y[2999])), "data"),
    "order": (lambda: sgmc.GLM(X[::-1], Y[::-1]), "data"),
    "weights": (lambda: sgmc.GLM(X, Y, weights=changed(np.ones(3000), 7, 2)), "data"),
    "rows": (lambda: sgmc.GLM(X[:-1], Y[:-1]), "rows of data is 2999, not 3000"),
    "columns": (lambda: sgmc.GLM(X[:, :2], Y), "parameters is 2, not 3"),
    "family": (lambda: sgmc.GLM(X, Y, "probit"), "gradient"),
    "prior": (lambda: sgmc.GLM(X, Y, prior=sgmc.Normal(0, 10)), "gradient"),
}


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize("stored", [False, True])
def test_another_model_is_refused(other, stored, tmp_path):
    make, cause = OTHERS[other]
    store = tmp_path if stored else None
    trace = sgmc.sample(sgmc.GLM(X, Y), sgmc.SGLD(1e-4), draws=5, check=False, store=store)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=f"not the target.*{cause}"):
        sgmc.resume(trace, make(), draws=5)
    if stored:
        with pytest.raises(ValueError, match="not the target"):
            sgmc.load(store, make())
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
    same = sgmc.GLM(np.asfortranarray(X), np.where(Y, "yes", "no"))
    assert sgmc.resume(trace, same, draws=5).draws.shape == (4, 10, 3)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (sgmc.Gaussian(0.0, 1.0), sgmc.Gaussian(0.0, 1.001)),
        (sgmc.DoubleWell(1.0), sgmc.DoubleWell(2.0)),
        (sgmc.Target(lambda x: -x, dim=2), sgmc.Target(lambda x: -1.001 * x, dim=2)),
        (sgmc.Target(lambda x: -x, dim=1), sgmc.Target(lambda x: -x, dim=1, bounds=[(0, None)])),
        (sgmc.Target(lambda x: -x, dim=1), sgmc.Target(lambda x: -x, dim=1, names=["y"])),
    ],
)
def test_another_density_is_refused(first, second, tmp_path):
    sgmc.sample(first, sgmc.SGLD(0.01), draws=5, check=False, store=tmp_path)
    with pytest.raises(ValueError, match="not the target"):
        sgmc.resume(tmp_path, second, draws=5)


def exponential(low=0.0, high=None, log_density=lambda x: -x[0]):
    return sgmc.Target(lambda x: 0 * x - 1, log_density, dim=1, bounds=[(low, high)])


def normal(log_density):
    return sgmc.Target(lambda x: -x, log_density, dim=2)


def above(edge):
    return normal(lambda x: -x @ x / 2 if x[0] > edge else -np.inf)


def mean_of(scale=1.0, **options):
    return sgmc.Model(
        lambda mu, y: y - mu,
        lambda mu, y: -scale * (y - mu) ** 2 / 2,
        data=Y * 1.0,
        dim=1,
        **options,
    )


CHANGES = {
    "low": (exponential(), exponential(0.1), r"bounds of x are \(0.1, inf\), not \(0.0, inf\)"),
    "tiny": (exponential(), exponential(1e-12), "bounds"),
    "high": (exponential(0, 50), exponential(0, 60), "bounds"),
    "model's bounds": (mean_of(bounds=[(0, None)]), mean_of(bounds=[(-1, None)]), "bounds"),
    "scale": (above(-np.inf), normal(lambda x: -x @ x / 2.01), "log density"),
    "tail": (above(-np.inf), normal(lambda x: -x @ x / 2 - (x[1] > 2.5)), "log density"),
    "narrower": (above(-1), above(-0.9), "log density"),
    "wider": (above(-1), above(-np.inf), "log density"),
    "likelihood": (mean_of(), mean_of(1.01), "log density"),
}


@pytest.mark.filterwarnings("ignore::sgmc.SamplingWarning")
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kept", ["in memory", "stored", "pickled"])
def test_other_bounds_or_another_log_density_are_refused(change, kept, tmp_path):
    first, second, cause = CHANGES[change]
    step, store = 0.01 if first.n_rows else 0.5, tmp_path if kept == "stored" else None
    options = {"draws": 100, "warmup": 0, "init": 0.5, "seed": 0, "check": False}
    trace = sgmc.sample(first, sgmc.HMC(step, 2), store=store, **options)
    trace = pickle.loads(pickle.dumps(trace)) if kept == "pickled" else trace
    with pytest.raises(ValueError, match=f"not the target.*{cause}"):
        sgmc.resume(trace, second, draws=5)
    assert sgmc.resume(trace, first, draws=5).draws.shape[1] == 105


def test_a_constant_in_the_log_density_changes_nothing(tmp_path):
    sgmc.sample(exponential(), sgmc.HMC(0.5, 2), draws=5, check=False, store=tmp_path)
    shifted = exponential(log_density=lambda x: 12.3 - x[0])
    assert sgmc.resume(tmp_path, shifted, draws=5).draws.shape[1] == 10


def test_a_log_density_that_raises_where_no_chain_goes(tmp_path):
    target = sgmc.Target(lambda x: 50 / x - 50, lambda x: 50 * math.log(x[0]) - 50 * x[0], dim=1)
    sgmc.sample(target, sgmc.HMC(0.02, 2), draws=5, init=1.0, seed=0, check=False, store=tmp_path)
    assert sgmc.resume(tmp_path, target, draws=5).draws.shape[1] == 10


def test_a_variable_that_the_functions_read_has_changed():
    rate = 1.0
    target = sgmc.Target(lambda x: -rate * x, lambda x: -rate * x @ x / 2, dim=1)
    trace, rate = sgmc.sample(target, seed=0), 2.0
    with pytest.raises(ValueError, match="not the target"):
        sgmc.resume(trace, target, draws=5)


def test_a_gradient_with_noise_of_its_own_can_be_resumed(tmp_path):
    rng = np.random.default_rng(0)
    target = sgmc.Target(lambda x: rng.normal() - x, dim=1)
    sgmc.sample(target, sgmc.SGLD(0.01), draws=5, check=False, store=tmp_path)
    assert sgmc.resume(tmp_path, target, draws=5).draws.shape == (4, 10, 1)


def test_data_in_a_file_is_the_same_data(tmp_path):
    X, y = regression("logistic", 70_000, 8)
    np.save(tmp_path / "X.npy", X)
    options = {"minibatch": 8, "warmup": 0, "seed": 0, "check": False}
    sgmc.sample(sgmc.GLM(X, y), sgmc.SGLD(1e-6), draws=5, store=tmp_path / "run", **options)
    trace = sgmc.resume(tmp_path / "run", sgmc.GLM(np.load(tmp_path / "X.npy", "r"), y), draws=5)
    assert_same(trace, sgmc.sample(sgmc.GLM(X, y), sgmc.SGLD(1e-6), draws=10, **options))


OPTIONS = {"draws": 10, "warmup": 0, "seed": 0, "check": False}


def assert_refused(own, other, folder, reason, **options):
    sgmc.sample(own, store=folder, **OPTIONS, **options)
    pickled = pickle.loads(pickle.dumps(sgmc.sample(own, **OPTIONS, **options)))
    for run in (folder, pickled):
        with pytest.raises(ValueError, match=reason):
            sgmc.resume(run, other, draws=1)
        assert sgmc.resume(run, own, draws=1).draws.shape[1] == 11


@pytest.mark.parametrize(
    ("means", "weights"),
    [
        ([-90, 9, 50], [0.2, 0.7, 0.1]),
        ([-91, 9, 50], [0.1, 0.7, 0.2]),
        ([-90, 9, 60], [0.1, 0.7, 0.2]),
    ],
)
def test_a_change_to_any_mode_is_refused(means, weights, tmp_path):
    own = sgmc.GaussianMixture([-90, 9, 50], 0.2, [0.1, 0.7, 0.2])
    other = sgmc.GaussianMixture(means, 0.2, weights)
    assert_refused(own, other, tmp_path / "run", "is different", chains=1)


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": sgmc.HMC(0.1, 5), "init": [[-9], [9], [9], [-9]]},
        {"sampler": sgmc.ReplicaExchange(), "chains": 1},
    ],
)
def test_other_weights_are_refused_under_a_named_sampler(options, tmp_path):
    own, other = (sgmc.GaussianMixture([-9, 9], 0.2, [w, 1 - w]) for w in (0.3, 0.6))
    assert_refused(own, other, tmp_path / "run", "log density is different", **options)


def test_an_offset_that_became_the_weights_is_refused(tmp_path):
    rng = np.random.default_rng(0)
    X, column = np.c_[np.ones(100), rng.normal(size=100)], rng.uniform(1, 2, 100)
    data = X, rng.poisson(column), "poisson", sgmc.Normal(0, 5)
    own, other = sgmc.GLM(*data, offset=column), sgmc.GLM(*data, weights=column)
    assert_refused(own, other, tmp_path / "run", "with an offset")
