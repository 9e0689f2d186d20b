"""Target.from_pymc against exact answers. Compiling is slow, so the tests share few models."""

import pickle
import re
import shutil
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import special, stats
from support import assert_mean, assert_moments

import sgmc
from sgmc._results.diagnostics import checks
from sgmc._results.trace import result_of

pm = pytest.importorskip("pymc")
numba, pytensor, pt = map(pytest.importorskip, ["numba", "pytensor", "pytensor.tensor"])
numba_funcify = pytest.importorskip("pytensor.link.numba.dispatch").numba_funcify

COLOURS, COUNTS = ["red", "green", "blue"], np.array([3, 9, 5])
EVENTS = np.array([2, 0, 3, 1])
X = np.c_[np.ones(12), np.linspace(-1, 2, 12)]
Y = X @ [0.5, -1.0] + np.cos(np.arange(12.0))
ROWS = [f"patient {k}" for k in range(12)]
# The regression's posterior, under a Normal(0, 2) prior and noise of sd 1.
COV = np.linalg.inv(X.T @ X + np.eye(2) / 4)
MEAN = COV @ X.T @ Y
ORDERED = pm.distributions.transforms.ordered
SHORT = {"draws": 20, "warmup": 10, "chains": 2, "seed": 0, "check": False}
STEPS = sgmc.HMC(0.1, 5, mass=1.0)
# PyMC's own functions would otherwise wait for a compiler.
UNCOMPILED = {"mode": "FAST_COMPILE"}


@cache
def transformed():
    """Independent parts, each with a transform of another kind and a posterior that is known."""
    with pm.Model(coords={"colour": COLOURS, "year": [2001, 2002, 2003, 2004]}) as model:
        p = pm.Dirichlet("p", np.full(3, 2.0), dims="colour")
        pm.Potential("counts", COUNTS * pt.log(p))
        rate = pm.Gamma("rate", 3, 2)
        pm.Poisson("events", rate, observed=EVENTS)
        pm.ZeroSumNormal("effect", dims="year")
        pm.Normal("pair", shape=2, transform=ORDERED, initval=[-1, 1])
        pm.Uniform("inner", 0, pm.Beta("outer", 4, 2))
        pm.Deterministic("wait", 1 / rate)
        pm.Deterministic("is_green", p[1] > 0.5)
    return model, sgmc.Target.from_pymc(model)


@cache
def transformed_trace():
    return sgmc.sample(transformed()[1], chains=32, seed=0)


def regression_model(y=Y, factor=2.0):
    with pm.Model(coords={"term": ["one", "slope"], "row": ROWS}) as model:
        design = pm.Data("X", X, dims=("row", "term"))
        beta = pm.Normal("beta", 0, 2, dims="term")
        pm.Deterministic("double", factor * beta[1])
        fitted = pm.Deterministic("fitted", design @ beta, dims="row")
        pm.Normal("y", fitted, 1, observed=y, dims="row")
    return model


@cache
def regression():
    return sgmc.Target.from_pymc(regression_model())


@cache
def regression_trace():
    return sgmc.sample(regression(), chains=16, draws=500, seed=0)


def assert_follows(values, distribution):
    assert_moments(values[..., None], distribution.mean(), distribution.var())


def test_transformed_variables_have_their_exact_posteriors():
    trace, simplex = transformed_trace(), stats.dirichlet(2 + COUNTS)
    assert_moments(trace["p"], simplex.mean(), simplex.cov())
    shape, rate = 3 + EVENTS.sum(), 2 + len(EVENTS)
    assert_follows(trace["rate"], stats.gamma(shape, scale=1 / rate))
    assert_follows(trace["wait"], stats.invgamma(shape, scale=rate))
    assert_moments(trace["effect"], 0, np.eye(4) - 1 / 4)
    # The order statistics of two normals.
    assert_moments(
        trace["pair"], [-(np.pi**-0.5), np.pi**-0.5], np.eye(2) * (1 - 2 / np.pi) + 1 / np.pi
    )
    assert_follows(trace["outer"], stats.beta(4, 2))
    assert_follows(trace["inner"] / trace["outer"], stats.uniform())
    assert_mean(trace["is_green"], stats.beta(11, 12).sf(0.5))


def test_a_covariance_has_its_prior_and_its_derived_parts():
    with pm.Model() as model:
        sd = pm.Gamma.dist(5, 2, shape=3)
        pm.LKJCholeskyCov("cov", n=3, eta=3, sd_dist=sd)
    trace = sgmc.sample(sgmc.Target.from_pymc(model), chains=16, seed=0)
    assert_moments(trace["cov_stds"], 2.5, 1.25 * np.eye(3))
    assert_moments(trace["cov_corr"][..., *np.tril_indices(3, -1)], 0, np.eye(3) / (2 * 3 + 2))
    root = np.zeros((16, 1000, 3, 3))
    root[..., *np.tril_indices(3)] = trace["cov"]
    assert np.allclose(np.linalg.norm(root, axis=-1), trace["cov_stds"])
    # The diagonal is constant, which is no fault of the run.
    assert "cov_corr[0,0]" in str(trace.summary())
    trace.plot_marginals("cov_corr")
    plt.close("all")


def test_tails_are_judged_in_the_models_units():
    """A draw with a narrow gap is far out in the coordinate, which is the log of that gap."""

    def pair(prior):
        with pm.Model() as model:
            prior("pair", 0, 1, shape=2, transform=ORDERED, initval=[-1, 1])
        return sgmc.Target.from_pymc(model)

    def check(target, distribution):
        """Exact draws stand in for a run's, so that nothing else can be wrong with them."""
        result = result_of(sgmc.sample(target, STEPS, **SHORT | {"draws": 1000}))
        low, high = np.sort(distribution.rvs(size=(2, 2, 1000), random_state=0), axis=0)
        high[0, 0] = low[0, 0] + 1e-7
        return checks.diagnose(result.replaced(draws=np.stack([low, np.log(high - low)], axis=2)))

    assert not check(pair(pm.Normal), stats.norm)
    (warning,) = check(pair(pm.Cauchy), stats.cauchy)
    assert re.match(r"The draws of pair\[.\] have heavy tails", warning)


def test_the_density_is_the_stated_one_with_the_jacobians_of_other_transforms():
    _, target = transformed()
    rng = np.random.default_rng(0)

    def exact(p, rate, effect, pair, outer, inner):
        return (
            stats.dirichlet.logpdf(p, 2 + COUNTS)
            + stats.gamma.logpdf(rate, 3 + EVENTS.sum(), scale=1 / 6)
            - (effect @ effect + pair @ pair) / 2
            + stats.beta.logpdf(outer, 4, 2)
            - np.log(outer)
            + np.log([*p, pair[1] - pair[0], inner * (1 - inner / outer)]).sum()
        )

    gaps = []
    for _ in range(5):
        effect, outer = rng.normal(size=4), rng.uniform()
        point = {"p": rng.dirichlet(np.ones(3)), "rate": rng.exponential(), "outer": outer}
        point |= {"effect": effect - effect.mean(), "pair": np.sort(rng.normal(size=2))}
        point |= {"inner": outer * rng.uniform()}
        gaps.append(target.log_density(point) - exact(**point))
    assert np.ptp(gaps) < 1e-9
    x, moves = rng.uniform(0.2, 0.8, target.dim), 1e-6 * np.eye(target.dim)
    differences = (target.log_density(x + moves) - target.log_density(x - moves)) / 2e-6
    assert np.allclose(target.gradient(x), differences, atol=1e-6)


def test_draws_come_by_name_with_shapes_and_labels():
    trace, (_, target) = transformed_trace(), transformed()
    assert target.names[:3] == ("p_simplex__[0]", "p_simplex__[1]", "rate")
    assert trace.names[:5] == ("p[red]", "p[green]", "p[blue]", "rate", "effect[2001]")
    assert trace.draws.shape == (32, 1000, 14)
    assert np.array_equal(trace["p[green]"], trace["p"][..., 1])
    assert np.array_equal(trace["pair[1]"], trace.draws[..., trace.names.index("pair[1]")])
    assert np.allclose(trace["wait"], 1 / trace["rate"])
    assert trace["is_green"].dtype == bool
    assert list(trace[...]) == ["p", "rate", "effect", "pair", "outer", "inner", "wait", "is_green"]
    assert "p" in trace and "p[red]" in trace and "p_simplex__" not in trace
    assert np.array_equal(trace[[1, 3], 5::2]["p"], trace["p"][[1, 3], 5::2])
    with pytest.raises(KeyError, match="rate"):
        trace["rates"]


def test_tables_and_plots_show_the_variables():
    trace = transformed_trace()[:4, :]
    summary = trace.summary()
    assert summary.names == trace.names
    assert np.allclose([summary["mean"], trace.mean()], trace.draws.mean(axis=(0, 1)))
    assert np.allclose([summary["sd"], trace.sd()], trace.draws.std(axis=(0, 1)))
    assert trace.summary(names=["wait", "p"]).names == ("wait", *trace.names[:3])
    assert trace.mean(lambda x: x[:, 1]) == pytest.approx(trace["p[green]"].mean())
    figure = trace.plot_traces(["p[blue]", "wait"])
    assert np.array_equal(figure.axes[0].lines[0].get_ydata(), trace["p[blue]"][0])
    trace.plot_pairs("p")
    plt.close("all")


def test_the_export_has_dims_and_coords():
    trace = transformed_trace()
    data = trace.to_arviz()
    assert data.posterior["p"].dims == ("chain", "draw", "colour")
    assert np.array_equal(data.posterior["p"].sel(colour="blue"), trace["p[blue]"])
    assert np.array_equal(data.posterior["effect"].sel(year=2002), trace["effect"][..., 1])
    assert np.array_equal(data.observed_data["events"], EVENTS)


def test_a_start_is_given_in_the_models_units():
    model, target = transformed()
    start = {"p": [0.2, 0.3, 0.5], model["outer"]: 0.3, "inner": 0.25, "pair": [1, 4]}
    chain = sgmc.Chain(target, STEPS, init=start, chains=2, warmup=0, seed=0)
    at = dict(zip(transformed_trace().names, chain.position[1], strict=True))
    assert np.allclose([at["p[green]"], at["inner"], at["pair[1]"]], [0.3, 0.25, 4])
    chain.position = last = transformed_trace().draws[:2, -1]
    assert np.allclose(chain.position, last)
    chain.position = [{"rate": 1.0}, {"rate": 4.0}]
    assert np.allclose(chain.position[:, 3], [1, 4])


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ({"p": [0.5, 0.5, 0.5]}, r"init\['p'\].*support"),
        ({"pair": [1, 0]}, r"init\['pair'\].*support"),
        ({"rate": -1}, r"init\['rate'\].*support"),
        ({"outer": 0.3, "inner": 0.4}, r"init\['inner'\].*support"),
        ({"wait": 1}, "'wait', which the model computes"),
        ({"rates": 1}, "rates"),
    ],
)
def test_a_bad_start_is_refused(start, message):
    with pytest.raises(ValueError, match=message):
        sgmc.sample(transformed()[1], STEPS, init=start, **SHORT)


def test_a_regression_is_exact_and_its_rows_are_computed_on_demand():
    trace = regression_trace()
    assert_moments(trace["beta"], MEAN, COV)
    assert trace.names == ("beta[one]", "beta[slope]", "double")
    assert np.allclose(trace["fitted"], trace["beta"] @ X.T)
    assert trace.summary(names="fitted[patient 3]")["mean"] == pytest.approx(
        X[3] @ trace.mean()[:2]
    )
    terms = trace.to_arviz(log_likelihood=True).log_likelihood["y"]
    assert list(terms["row"]) == ROWS
    assert np.allclose(terms, stats.norm.logpdf(Y, trace["fitted"]))


def test_pymc_predicts_from_the_export():
    new, data = np.array([[1.0, 5.0], [1.0, -3.0]]), regression_trace()[:, ::5].to_arviz()
    with regression_model():
        pm.set_data({"X": new}, coords={"row": ["a", "b"]})
        options = {"random_seed": 0, "progressbar": False, "compile_kwargs": UNCOMPILED}
        y = pm.sample_posterior_predictive(data, predictions=True, **options).predictions["y"]
    assert_moments(y.to_numpy(), new @ MEAN, new @ COV @ new.T + np.eye(2))
    for own in (lambda t: t.predict(new), lambda t: t.loo()):
        with pytest.raises(TypeError, match="sample_posterior_predictive"):
            own(regression_trace())


def test_deterministics_that_are_large_random_or_loops(monkeypatch):
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Deterministic("many", pt.full(2000, x))
        pm.Deterministic("noisy", pm.Normal.dist(x, 2))
        one, options = pt.ones((), "float64"), {"n_steps": 3, "return_updates": False}
        powers = pytensor.scan(pt.mul, outputs_info=[one], non_sequences=[x], **options)
        pm.Deterministic("powers", powers)
    trace = sgmc.sample(sgmc.Target.from_pymc(model), STEPS, **SHORT | {"chains": 32})
    assert trace.names == ("x", "powers[0]", "powers[1]", "powers[2]")
    assert np.allclose(trace["powers"], trace["x"][..., None] ** [1, 2, 3])
    assert np.array_equal(trace["many[1999]"], trace["x"])
    assert_follows(trace["noisy"] - trace["x"], stats.norm(0, 2))
    assert "Left out: give summary(names=...) any of 'many'" in str(trace.summary())
    monkeypatch.setattr("sgmc._results.reported.MOST_BYTES", 10**5)
    with pytest.warns(sgmc.SamplingWarning, match="'many' are too large"):
        assert list(trace[...]) == ["x", "powers", "noisy"]


def test_a_target_keeps_the_data_that_it_was_made_on():
    y = Y.copy()
    model = regression_model(y)
    target = sgmc.Target.from_pymc(model)
    y += 1
    pm.set_data({"X": 2 * X}, model=model)
    with pytest.warns(sgmc.SamplingWarning, match="'X' changed after"):
        trace = sgmc.sample(target, STEPS, **SHORT)
    assert np.array_equal(trace.draws, sgmc.sample(regression(), STEPS, **SHORT).draws)
    assert np.allclose(trace["fitted"], trace["beta"] @ X.T)


def test_threads_share_the_compiled_call_and_change_no_bits():
    _, target = transformed()
    assert not target._density.calls_python
    options = SHORT | {"chains": 4, "draws": 3000}
    one, two = (sgmc.sample(target, STEPS, threads=n, **options).draws for n in (1, 2))
    assert np.array_equal(one, two)


@pytest.mark.parametrize("options", [{"backend": "numpy"}, {"dtype": "float32"}])
def test_other_backends_and_dtypes_follow_the_same_path(options):
    _, target = transformed()
    usual = sgmc.sample(target, STEPS, **SHORT)
    assert np.allclose(sgmc.sample(target, STEPS, **SHORT, **options).draws, usual.draws, atol=1e-3)


def test_a_run_goes_on_from_a_folder_a_pickle_or_a_chain(tmp_path):
    _, target = transformed()
    whole = sgmc.sample(target, STEPS, **SHORT | {"draws": 30})
    part = sgmc.sample(target, STEPS, **SHORT)
    sgmc.sample(target, STEPS, store=tmp_path / "run", **SHORT)
    for bare in (sgmc.load(tmp_path / "run"), pickle.loads(pickle.dumps(part))):
        assert bare.names == part.names
        assert np.array_equal(bare["p"], part["p"])
        assert np.array_equal(bare.summary()["sd"], part.summary()["sd"])
        assert bare.to_arviz().posterior["effect"].equals(part.to_arviz().posterior["effect"])
        assert np.array_equal(sgmc.resume(bare, target, draws=10).draws, whole.draws)
    assert np.array_equal(np.load(tmp_path / "run/reported.npy").swapaxes(0, 1), whole.draws)
    chain = sgmc.Chain(target, STEPS, warmup=10, chains=2, seed=0, check=False)
    assert np.array_equal(chain.advance(20), part.draws)
    assert np.array_equal(chain.sample(10)["wait"], whole["wait"][:, 20:])


def test_a_run_that_was_stored_in_version_2_goes_on(tmp_path):
    """It was made by sample(regression(), STEPS, store=..., **SHORT), and must stay as it is."""
    run = shutil.copytree(Path(__file__).parents[2] / "runs/2/pymc", tmp_path / "run")
    bare = sgmc.load(run)
    assert np.array_equal(bare["double"], 2 * np.load(run / "draws.npy")[..., 1].T)
    assert list(bare.to_arviz().posterior["term"]) == ["one", "slope"]
    whole = sgmc.sample(regression(), STEPS, **SHORT | {"draws": 23})
    # Another instruction set rounds the float32 noise otherwise.
    assert np.allclose(sgmc.resume(run, regression(), draws=3).draws, whole.draws, atol=1e-4)
    with open(run / "reported.npy", "r+b") as file:
        file.seek(-8, 2)
        file.write(bytes(8))
    with pytest.raises(ValueError, match=r"reported\.npy"):
        sgmc.load(run)


def test_a_stored_run_holds_no_row_and_no_code(tmp_path):
    trace = sgmc.sample(regression(), STEPS, store=tmp_path / "run", **SHORT)
    held = pickle.dumps(trace) + b"".join(p.read_bytes() for p in (tmp_path / "run").iterdir())
    for sign in (Y[3], X[3, 1], trace["fitted"][0, 0, 3]):
        assert sign.tobytes() not in held
    assert b"patient" not in held and "patient".encode("utf-32-le") not in held
    assert b"pytensor" not in held and b"pymc" not in held
    bare = sgmc.load(tmp_path / "run")
    with pytest.raises(ValueError, match=r"'fitted'.*needs the target"):
        bare["fitted"]
    assert "only the target can give 'fitted'" in str(bare.summary())
    assert np.array_equal(sgmc.load(bare, regression())["fitted"], trace["fitted"])


@pytest.mark.parametrize(
    ("change", "cause"), [({"y": Y + 0.01}, "gradient"), ({"factor": 3.0}, "derives other values")]
)
def test_another_model_cannot_resume_a_run(change, cause, tmp_path):
    sgmc.sample(regression(), STEPS, store=tmp_path / "run", **SHORT)
    with pytest.raises(ValueError, match=f"not the target.*{cause}"):
        sgmc.resume(tmp_path / "run", sgmc.Target.from_pymc(regression_model(**change)), draws=5)


def test_another_process_makes_the_same_draws():
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        far = sgmc.sample(regression(), STEPS, executor=executor, **SHORT)
    assert np.array_equal(far.draws, sgmc.sample(regression(), STEPS, **SHORT).draws)


class Softplus(pt.Op):
    """An op that Numba does not know, and that notes the threads that call it."""

    itypes = otypes = (pt.dscalar,)
    threads = frozenset()

    def perform(self, node, inputs, outputs):
        Softplus.threads |= {threading.get_ident()}
        if inputs[0] > 50:
            raise OverflowError("too far")
        outputs[0][0] = np.asarray(np.logaddexp(0, inputs[0]))


class SmoothSoftplus(Softplus):
    def grad(self, inputs, gradients):
        return [gradients[0] * pt.sigmoid(inputs[0])]


class Untyped(SmoothSoftplus):
    """Its Numba version cannot be compiled."""


numba_funcify.register(Untyped, lambda op, **_: numba.njit(lambda x: x.missing))


def logit_of_beta(op):
    with pm.Model() as model:
        x = pm.Flat("x")
        pm.Potential("tilt", 3 * x - 7 * op(x))
    return model


@pytest.mark.parametrize("op", [SmoothSoftplus, Untyped])
def test_an_op_in_python_runs_on_the_calling_thread(op):
    with pytensor.config.change_flags(cxx=""):
        target = sgmc.Target.from_pymc(logit_of_beta(op()))
    assert "needs Python" in repr(target)
    trace = sgmc.sample(target, sgmc.HMC(0.4, 3, mass=1.0), chains=16, draws=400, seed=0)
    assert_follows(special.expit(trace["x"]), stats.beta(3, 4))
    assert Softplus.threads == {threading.get_ident()}
    with pytest.raises(OverflowError, match="too far"):
        sgmc.sample(target, STEPS, init=60, **SHORT)


def discrete():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("switch", 0.5) + pm.Normal("mu"), observed=Y)
    return model


def missing_count():
    with pm.Model() as model, pytest.warns(UserWarning, match="missing values"):
        pm.Poisson("n", pm.Gamma("rate", 2, 2), observed=np.ma.masked_equal(EVENTS, 0))
    return model


def in_batches():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=pm.Minibatch(Y, batch_size=4), total_size=len(Y))
    return model


def counted_from_one():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("effect", shape=3)[1 + np.arange(12) % 3], observed=Y)
    return model


def left_as_for_predicting():
    model = regression_model()
    pm.set_data({"X": X[:5]}, model=model, coords={"row": ROWS[:5]})
    return model


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (discrete, ValueError, "discrete free variables: 'switch'.*Sum them out"),
        (missing_count, ValueError, "'n_unobserved'.*Missing counts"),
        (in_batches, ValueError, "random.*pm.Minibatch"),
        (lambda: logit_of_beta(Softplus()), ValueError, "'tilt' has an op with no gradient"),
        (counted_from_one, ValueError, "In 'y', index 3 is out of bounds.*count from 0"),
        (left_as_for_predicting, ValueError, r"shapes of this model's data.*\(12,\).*\(5,\)"),
        (pm.Model, ValueError, "no free variables"),
        (lambda: regression_model, TypeError, "pymc.Model or a bambi.Model, not a function"),
    ],
)
def test_a_model_that_cannot_be_sampled_is_refused(build, error, message):
    model = build()
    with pytest.raises(error, match=message):
        sgmc.Target.from_pymc(model)


def test_a_run_that_cannot_be_made_is_refused():
    with pm.Model() as model:
        pm.Exponential("waits", pm.Gamma("rate", 2, 2), observed=[1.0, -2.0])
    with pytest.raises(ValueError, match="log density of 'waits' is -inf"):
        sgmc.sample(sgmc.Target.from_pymc(model), seed=0)
    with pytest.raises(TypeError, match=r"Target\.from_pymc\(model\)"):
        sgmc.sample(model)
    with pytest.raises(ValueError, match="compiled for the CPU"):
        sgmc.sample(regression(), backend="cuda")
