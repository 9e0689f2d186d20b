"""Models that several test files write by hand."""

import numpy as np
from scipy import special
from support import regression

import sgmc

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def logistic_gradient(beta, X, y):
    return (y - 1 / (1 + np.exp(-(X @ beta))))[:, None] * X


def logistic_log_likelihood(beta, X, y):
    eta = X @ beta
    return y * eta - np.logaddexp(0, eta)


def logistic(gradient=logistic_gradient, log_likelihood=logistic_log_likelihood, **options):
    options = {"data": regression("logistic"), "dim": 3, "prior": sgmc.Normal(0, 2), **options}
    return sgmc.Model(gradient, log_likelihood, **options)


def linear_gradient(p, X, y):
    z = (y - X @ p["beta"]) / p["sigma"]
    return {"beta": X * (z / p["sigma"])[:, None], "sigma": (z * z - 1) / p["sigma"]}


def linear_log_likelihood(p, X, y):
    return -(((y - X @ p["beta"]) / p["sigma"]) ** 2) / 2 - np.log(p["sigma"])


LINEAR = {
    "parameters": {"beta": 3, "sigma": ()},
    "prior": {"beta": sgmc.Normal(0, 2), "sigma": sgmc.Cauchy(0, 1)},
    "bounds": {"sigma": (0, None)},
}


def linear(gradient=linear_gradient, log_likelihood=linear_log_likelihood, **options):
    options = {"data": regression("gaussian"), **LINEAR, **options}
    return sgmc.Model(gradient, log_likelihood, **options)


def linear_glm():
    return sgmc.GLM(*regression("gaussian"), "gaussian", *LINEAR["prior"].values())


def eight_schools():
    def residual(p, rows):
        return (rows["y"] - p["mu"] - p["tau"] * (rows["school"] @ p["z"])) / rows["sd"]

    def gradient(p, rows):
        slope = residual(p, rows) / rows["sd"]
        z = (p["tau"] * slope)[:, None] * rows["school"]
        return {"mu": slope, "tau": slope * (rows["school"] @ p["z"]), "z": z}

    return sgmc.Model(
        gradient,
        lambda p, rows: -(residual(p, rows) ** 2) / 2,
        data={"school": np.eye(8), "y": EFFECTS, "sd": ERRORS},
        parameters={"mu": (), "tau": (), "z": (8,)},
        prior={"mu": sgmc.Normal(0, 5), "tau": sgmc.Cauchy(0, 5), "z": sgmc.Normal(0, 1)},
        bounds={"tau": (0, None)},
    )


def tied_means(rows, with_density=True):
    """Welling and Teh's mixture of N(a, 2) and N(a + b, 2), on data from a = 0 and b = 1."""

    def log_likelihood(theta, x):
        return np.logaddexp(-((x - theta[0]) ** 2) / 4, -((x - theta[0] - theta[1]) ** 2) / 4)

    def gradient(theta, x):
        first, second = x - theta[0], x - theta[0] - theta[1]
        share = special.expit((first**2 - second**2) / 4)
        return np.array([first - share * theta[1], share * second]).T / 2

    rng = np.random.default_rng(3)
    x = rng.integers(2, size=rows) + rng.normal(0, 2**0.5, rows)
    prior = sgmc.Normal(0, cov=[10, 1])
    return sgmc.Model(
        gradient, log_likelihood if with_density else None, data=x, dim=2, prior=prior
    )


def short_run(target, sampler=None, **options):
    options = {"draws": 6, "warmup": 0, "chains": 2, "seed": 1, "check": False, **options}
    return sgmc.sample(target, sampler or sgmc.SGLD(1e-3), **options)
