"""A small target of each kind, by name. Those in WITH_ROWS have data."""

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import expit

import sgmc

SOURCE = """
__device__ int gradient(int dim, const real *x, real *out, const real *data)
{
    for (int j = 0; j < dim; j++) out[j] = data[j] - x[j];
    return 1;
}

__device__ int log_density(int dim, const real *x, double *out, const real *data)
{
    *out = 0;
    for (int j = 0; j < dim; j++) *out -= (x[j] - data[j]) * (x[j] - data[j]) / 2;
    return 1;
}
"""
FAMILIES = "logistic", "probit", "gaussian", "poisson", "student_t", "negative_binomial", "softmax"


def table(family="logistic", rows=600):
    rng = np.random.default_rng(1)
    X = np.c_[np.ones(rows), rng.normal(size=(rows, 2))]
    eta = X @ [0.3, 0.8, -0.5]
    y = {
        "logistic": rng.random(rows) < expit(eta),
        "probit": rng.normal(size=rows) < eta,
        "gaussian": rng.normal(eta),
        "poisson": rng.poisson(np.exp(eta)),
        "student_t": eta + rng.standard_t(4, rows),
        "negative_binomial": rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, rows)),
        "softmax": np.digitize(eta + rng.logistic(size=rows), [-0.5, 1]),
    }
    return X, y[family]


def glm(family, rows=600, **options):
    return sgmc.GLM(*table(family, rows), family, **options)


def frame():
    X, y = table("gaussian")
    return pd.DataFrame({"y": y, "x": X[:, 1], "g": np.array(list("abc"))[np.arange(600) % 3]})


def sparse():
    X, y = table()
    return sgmc.GLM(scipy.sparse.csr_array(X * (np.abs(X) > 0.5)), y)


def weighted():
    rng = np.random.default_rng(2)
    return glm("poisson", offset=rng.normal(size=600) / 4, weights=rng.integers(1, 4, 600))


def separated():
    X, _ = table(rows=60)
    return sgmc.GLM(X, X[:, 1] > 0)


def chunked():
    import dask.array

    X, y = table(rows=3000)
    return sgmc.GLM(dask.array.from_array(X, (500, 3)), y)


def gradient(beta, X, y):
    return (y - expit(X @ beta))[:, None] * X


def log_likelihood(beta, X, y):
    return y * (X @ beta) - np.logaddexp(0, X @ beta)


def model(rows=600):
    data = table(rows=rows)
    return sgmc.Model(gradient, log_likelihood, data=data, dim=3, prior=sgmc.Normal(0, 10))


def named_model():
    def scores(p, y):
        z = (y - p["mu"]) / p["sd"]
        return {"mu": z / p["sd"], "sd": (z * z - 1) / p["sd"]}

    return sgmc.Model(
        scores,
        lambda p, y: -(((y - p["mu"]) / p["sd"]) ** 2) / 2 - np.log(p["sd"]),
        data=(table("gaussian")[1],),
        parameters={"mu": (), "sd": ()},
        prior={"mu": sgmc.Normal(0, 5), "sd": sgmc.Cauchy(0, 5)},
        bounds={"sd": (0, None)},
    )


def sympy_target():
    import sympy

    a, b = sympy.symbols("a b")
    density = sympy.log(a) - a + sympy.log(b) + 4 * sympy.log(1 - b)
    return sgmc.Target.from_sympy(density, [a, b], bounds={a: (0, None), b: (0, 1)})


def sympy_model():
    import sympy

    from sgmc.symbolic import softplus

    a, b, x, cured = sympy.symbols("a b x cured")
    X, y = table()
    row = cured * (a + b * x) - softplus(a + b * x)
    return sgmc.Model.from_sympy(row, [a, b], data={x: X[:, 1], cured: y}, prior=sgmc.Normal(0, 9))


def jax_model():
    import jax

    def row(beta, X, y):
        return y * (X @ beta) - jax.nn.softplus(X @ beta)

    return sgmc.Model.from_jax(row, data=table(), dim=3, prior=sgmc.Normal(0, 10))


def torch_model():
    import torch

    def row(beta, X, y):
        return y * (X @ beta) - torch.nn.functional.softplus(X @ beta)

    return sgmc.Model.from_torch(row, data=table(), dim=3, prior=sgmc.Normal(0, 10))


def counts():
    rng = np.random.default_rng(3)
    return rng.poisson(30 * rng.dirichlet([0.3] * 3, 120) @ rng.dirichlet([0.1] * 25, 3))


WITHOUT_ROWS = {
    "well": lambda: sgmc.DoubleWell(),
    "noisy_well": lambda: sgmc.DoubleWell(1.0),
    "normal": lambda: sgmc.Gaussian([1, -2], [[1, 0.5], [0.5, 2]]),
    "mixture": lambda: sgmc.GaussianMixture([[-6, 0], [6, 1]], 1.0, [0.3, 0.7]),
    "target": lambda: sgmc.Target(
        lambda x: -(x**3), lambda x: -(x**4).sum(axis=1) / 4, dim=2, vectorized=True
    ),
    "bounded": lambda: sgmc.Target(
        lambda x: 1 / x - 1, lambda x: np.sum(np.log(x) - x), dim=1, bounds=[(0, None)]
    ),
    "gradient_only": lambda: sgmc.Target(lambda x: -x, dim=2, vectorized=True),
    "sympy_target": sympy_target,
}
WITH_ROWS = {
    **{family: lambda family=family: glm(family) for family in FAMILIES},
    "sparse": sparse,
    "weighted": weighted,
    "formula": lambda: sgmc.GLM.from_formula("y ~ x * g", frame(), "gaussian"),
    "model": model,
    "sympy_model": sympy_model,
}
# These run with fewer samplers.
OTHERS = {
    "flat": lambda: glm("logistic", prior=sgmc.Flat()),
    "laplace_prior": lambda: glm("gaussian", prior=sgmc.Laplace(), scale_prior=sgmc.Normal(0, 2)),
    "tight_prior": lambda: glm("gaussian", prior=sgmc.Normal(5, 0.01)),
    "separated": separated,
    "float32": lambda: sgmc.GLM(table()[0].astype(np.float32), table()[1]),
    **{f"long_{family}": lambda family=family: glm(family, 60_000) for family in FAMILIES},
    "long_model": lambda: model(20_000),
    "named_model": named_model,
    "chunked": chunked,
    "jax_target": lambda: sgmc.Target.from_jax(lambda x: -(x**4).sum(), dim=2),
    "jax_model": jax_model,
    "torch_model": torch_model,
    "classifier": lambda: sgmc.MLP(table()[0][:, 1:], table("softmax")[1], (5,)),
    "regressor": lambda: sgmc.MLP(table()[0][:, 1:], table("gaussian")[1], (5, 3)),
    "lda": lambda: sgmc.LDA(counts(), 3),
}
TARGETS = {
    **WITHOUT_ROWS,
    **WITH_ROWS,
    **OTHERS,
    "cuda_source": lambda: sgmc.Target.from_cuda(SOURCE, dim=2, data=[1, -2]),
}
