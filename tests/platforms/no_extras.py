"""Uses every part of sgmc that needs no extra. Run it where none is installed."""

import re
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy import sparse, special

import sgmc

rng = np.random.default_rng(0)
X = np.c_[np.ones(2000), rng.normal(size=(2000, 2))]
BETA = np.array([0.5, 1.0, -0.5])
y = rng.random(2000) < special.expit(X @ BETA)
logistic = sgmc.GLM(X, y)


def assert_near(trace, mean, sd, within=0.25):
    assert np.abs((trace.mean() - mean) / sd).max() < within, (trace.mean(), mean)
    assert np.abs(trace.sd() / sd - 1).max() < within, (trace.sd(), sd)


def samplers(folder):
    normal = sgmc.laplace(logistic)
    sd = np.sqrt(np.diag(normal.cov))
    kinds = sgmc.SGLD, sgmc.SGHMC, sgmc.SGNHT, sgmc.HMC, sgmc.MALA, sgmc.AMAGOLD, sgmc.SubsampledMH
    for sampler in (None, sgmc.NUTS(), *(kind() for kind in kinds)):
        assert_near(sgmc.sample(logistic, sampler, seed=0), normal.mode, sd)
    noisy = sgmc.Gaussian([0, 0], [[1, 0.8], [0.8, 1]], gradient_noise=6.0)
    assert_near(sgmc.sample(noisy, sgmc.SGFS(0.05), thin=100, seed=0), 0, 1)
    mixture = sgmc.GaussianMixture([-4, 4], cov=[0.25, 0.06], weights=[0.3, 0.7])
    ladder = sgmc.ReplicaExchange(sgmc.HMC(0.2, 5), temperatures=[1, 3, 9, 27, 81])
    assert abs((sgmc.sample(mixture, ladder, thin=9, seed=0).draws > 0).mean() - 0.7) < 0.1
    for step in (sgmc.Cyclical(0.01, 50), sgmc.PolynomialDecay(0.01, 1, 0.6)):
        sampler = sgmc.SGLD(step, preconditioner=sgmc.RMSprop())
        options = {"draws": 20, "seed": 0, "check": False, "progress": True}
        plain = sgmc.sample(sgmc.DoubleWell(), sampler, backend="numpy", **options)
        single = sgmc.sample(sgmc.DoubleWell(), sampler, dtype="float32", **options)
        assert np.allclose(plain.draws, single.draws, atol=0.01)


def regressions(folder):
    eta = X @ BETA
    responses = {
        "logistic": y,
        "probit": eta + rng.normal(size=2000) > 0,
        "poisson": rng.poisson(np.exp(eta)),
        "gaussian": rng.normal(eta),
        "negative_binomial": rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, 2000)),
        "student_t": eta + rng.standard_t(4, 2000),
        "softmax": np.where(y, "yes", "no"),
    }
    for family, response in responses.items():
        trace = sgmc.sample(sgmc.GLM(X, response, family), draws=500, seed=0)
        assert np.all(np.abs(trace.mean()[:3] - BETA) < 5 * trace.sd()[:3]), family
        assert len(trace.predict(X[:5], interval=0.9)[0]) == 5
        assert np.isfinite(trace.log_predictive_density(X[:5], response[:5])).all()
    np.save(folder / "X.npy", X)
    for design in (sparse.csr_array(X), np.load(folder / "X.npy", mmap_mode="r")):
        trace = sgmc.sample(sgmc.GLM(design, y, prior=sgmc.StudentT(3, 0, 5)), seed=0)
        assert np.all(np.abs(trace.mean() - BETA) < 5 * trace.sd())


def own_models(folder):
    gamma = sgmc.Target(
        lambda x: 3 / x - 1, lambda x: np.sum(3 * np.log(x) - x), dim=1, bounds=[(0, None)]
    )
    assert_near(sgmc.sample(gamma, draws=500, seed=0), 4, 2)
    values = rng.normal(size=100)
    model = sgmc.Model(
        lambda p, rows: {"mu": rows["y"] - p["mu"]},
        lambda p, rows: -((rows["y"] - p["mu"]) ** 2) / 2,
        data={"y": values},
        parameters={"mu": ()},
        prior={"mu": sgmc.Normal(0, 100)},
    )
    assert_near(sgmc.sample(model, draws=500, seed=0), values.mean(), 0.1)


def networks_and_topics(folder):
    network = sgmc.MLP(X[:200, 1:], X[:200, 1] > 0, hidden=(8,))
    trace = sgmc.sample(network, draws=200, chains=2, seed=0)
    assert np.mean(trace.predict(X[:, 1:]).argmax(axis=1) == (X[:, 1] > 0)) > 0.9
    assert "log_likelihood" in str(trace.summary())
    averages = sgmc.average_predictions(network, X[:5, 1:], draws=200, chains=1, seed=0)
    assert np.allclose(averages.mean.sum(axis=1), 1)
    planted = np.array([[0.6, 0.4, 0, 0], [0, 0, 0.7, 0.3]])
    counts = rng.multinomial(15, rng.dirichlet([0.3, 0.3], 300) @ planted)
    trace = sgmc.sample(sgmc.LDA(counts, 2, vocabulary=list("abcd")), draws=200, seed=0)
    assert sorted(map(list, trace.top_words(2))) == [["a", "b"], ["c", "d"]]
    assert trace.perplexity(counts[:50]) < 4
    assert "topic 1" in str(trace.summary())


def storing_and_embedding(folder):
    whole = sgmc.sample(logistic, seed=0)
    sgmc.sample(logistic, seed=0, store=folder / "run")
    longer = sgmc.resume(folder / "run", logistic, draws=100)
    assert np.array_equal(longer.draws, sgmc.resume(whole, logistic, draws=100).draws)
    assert np.array_equal(sgmc.load(folder / "run").draws[:, :1000], whole.draws)
    with ThreadPoolExecutor(2) as executor:
        assert np.array_equal(sgmc.sample(logistic, seed=0, executor=executor).draws, whole.draws)
    assert np.array_equal(sgmc.Chain(logistic, seed=0).advance(1000), whole.draws)
    stepper, x = sgmc.Stepper(sgmc.SGHMC(0.2, 1.0), seed=0), np.zeros(5000)
    for _ in range(200):
        stepper.step(x, -x)
    assert abs(x.std() - 1) < 0.05
    assert Path(sgmc.get_include(), "sgmc.h").is_file()


def diagnostics(folder):
    trace = sgmc.sample(sgmc.Gaussian([0], [1], 0.5), sgmc.SGLD(0.05), thin=40, seed=0)
    assert trace.summary()["ess_bulk"].min() > 400
    assert not trace.check_bias().biased
    assert np.isfinite(trace.stein_discrepancy(100))
    trace = sgmc.sample(logistic, sgmc.SGLD(1e-5), minibatch=100, seed=0, check=False)
    assert np.isfinite(trace.sampling_threshold().alpha).all()


def missing_extras(folder):
    trace = sgmc.sample(logistic, seed=0)
    for extra, use in [
        ("formula", lambda: sgmc.GLM.from_formula("y ~ x", {"y": y, "x": X[:, 1]})),
        ("formula", trace.summary().to_pandas),
        ("plot", trace.plot_traces),
        ("arviz", trace.to_arviz),
        ("arviz", trace.loo),
        ("symbolic", lambda: sgmc.Target.from_sympy(None, [])),
        ("symbolic", lambda: sgmc.Model.from_sympy(None, [], data=X)),
        ("jax", lambda: sgmc.Target.from_jax(sum, dim=1)),
        ("pymc", lambda: sgmc.Target.from_pymc(None)),
        ("torch", lambda: sgmc.Target.from_torch(sum, dim=1)),
        ("torch", lambda: sgmc.torch),
        ("gpu", lambda: sgmc.sample(logistic, backend="cuda")),
    ]:
        try:
            use()
        except ImportError as error:
            print(error)
            assert f"pip install '.[{extra}]'" in str(error)
            assert re.search(r"pip install '\w.*>=", str(error)), "The hint needs a checkout."
        else:
            raise AssertionError(f"The {extra} extra was not asked for.")


if __name__ == "__main__":
    assert not any(map(find_spec, ["pandas", "matplotlib", "xarray", "sympy", "dask"]))
    warnings.simplefilter("error")
    for part in (
        samplers,
        regressions,
        own_models,
        networks_and_topics,
        storing_and_embedding,
        diagnostics,
        missing_extras,
    ):
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))
        print(f"{part.__name__}: passed")
