"""Device arrays wherever a caller gives numbers."""

import numpy as np
import pytest
from cuda_cases import covariance, regression_data, short_run
from device_cases import each_library, put

import sgmc

POINT, POSITIVE, MATRIX = np.array([0.3, -0.2]), np.array([1.0, 2.0]), covariance(2)
NORMAL, STEP = sgmc.Gaussian([0, 1], 1), sgmc.HMC(0.3, 2)


def draws(target=NORMAL, sampler=STEP, **options):
    return short_run(target, sampler, "cpu", **options).draws


def model(**options):
    y = np.array([[0.5, 1.0], [0.1, 0.3]])
    return sgmc.Model(None, lambda b, y: -((y - b) ** 2).sum(axis=1), data=y, dim=2, **options)


def moved_chain(position):
    chain = sgmc.Chain(NORMAL, STEP, chains=2, warmup=0, seed=0)
    chain.position = position
    return chain.advance(2)


# Each takes what makes its arrays.
CASES = {
    "init": lambda a: draws(init=a(POINT)),
    "init for each chain": lambda a: draws(init=[a(POINT), a(-POINT), a(POSITIVE)]),
    "init by name": lambda a: draws(init={"x1": a(np.array(0.5))}),
    "position": lambda a: moved_chain(a(MATRIX)),
    "mass": lambda a: draws(sampler=sgmc.HMC(0.3, 2, a(MATRIX))),
    "friction": lambda a: draws(sampler=sgmc.SGHMC(0.1, a(POSITIVE), mass=a(POSITIVE))),
    "numbers": lambda a: draws(
        sampler=sgmc.SGHMC(a(np.array(0.1)), a(np.array(2.0)), a(np.array(3))), thin=a(np.array(3))
    ),
    "schedule": lambda a: draws(sampler=sgmc.SGLD(lambda t: a(np.array(0.1 / (1 + t))))),
    "temperatures": lambda a: draws(sampler=sgmc.ReplicaExchange(STEP, a(POSITIVE))),
    "gaussian": lambda a: draws(sgmc.Gaussian(a(POINT), a(MATRIX))),
    "mixture": lambda a: draws(sgmc.GaussianMixture(a(MATRIX), a(POSITIVE), a(POSITIVE))),
    "normal": lambda a: model(prior=sgmc.Normal(a(POINT), a(POSITIVE))).log_density(POINT),
    "joint normal": lambda a: model(prior=sgmc.Normal(0, cov=a(MATRIX))).log_density(POINT),
    "student": lambda a: model(prior=sgmc.StudentT(*map(a, MATRIX + 1))).log_density(POINT),
    "negative cov": lambda a: repr(sgmc.Normal(0, cov=a(np.array([[2, -1], [-1, 2]])))),
    "bounds": lambda a: draws(model(bounds=a(np.array([[0.0, 1], [-1, 2]])))),
    "bounds by name": lambda a: draws(model(bounds={"x1": (a(np.array(0.0)), None)})),
    "word counts": lambda a: repr(sgmc.LDA(a(np.arange(20).reshape(4, 5)), 2)),
    "points": lambda a: [NORMAL.log_density(a(MATRIX)), NORMAL.gradient(a(POINT))],
    "a function of the draws": lambda a: short_run(NORMAL, STEP, "cpu").mean(lambda x: a(x * x)),
    "an answer": lambda a: draws(sgmc.Target(lambda x: a(-x), dim=2), sgmc.SGLD(0.1)),
}


@each_library
@pytest.mark.parametrize("case", CASES)
def test_they_count_as_the_same_numbers(gpu, case, library):
    ours = CASES[case](lambda array: put(gpu, library, array))
    np.testing.assert_array_equal(ours, CASES[case](np.asarray))


def test_an_array_that_is_spread_over_devices_is_left_to_gather_itself():
    class Sharded:
        def __dlpack_device__(self):
            raise BufferError("__dlpack__ only supported for unsharded arrays.")

        def __array__(self, *arguments, **options):
            return POINT

    np.testing.assert_array_equal(draws(init=Sharded()), draws(init=POINT))


def test_they_are_checked_as_any_others(gpu):
    with pytest.raises(ValueError, match="init must be finite, but holds nan"):
        draws(init=gpu.asarray([0, np.nan]))
    with pytest.raises(TypeError, match="step_size must be a number"):
        sgmc.SGLD(gpu.asarray(POSITIVE))


@each_library
def test_tables_and_new_rows(gpu, library):
    X, y, _ = regression_data("poisson", 40, 3)

    def answers(a):
        table = {"y": a(y), "u": a(X[:, 1]), "g": a((X[:, 2] > 0) + 2 * (X[:, 1] > 0))}
        formula = sgmc.GLM.from_formula("y ~ I(u**2) + C(g)", table, "poisson", offset=a(X[:, 2]))
        plain = sgmc.GLM(X, a(y), "poisson", weights=a(1 + y))
        named, trace = (short_run(m, sgmc.SGLD(1e-3), "cpu") for m in (formula, plain))
        row = {"u": a(np.array(0.5)), "g": a(np.array(1))}
        return [
            named.predict(table, offset=a(X[:, 1])),
            named.predict(row, offset=a(np.array(0.2))),
            trace.predict(a(X[0])),
            trace.predict([a(X[0]), a(X[1])]),
            trace.log_predictive_density(a(X), a(y)),
            trace.log_predictive_density(a(X[0]), a(np.array(2))),
        ]

    theirs = answers(lambda array: array[()])
    np.testing.assert_equal(answers(lambda array: put(gpu, library, array)), theirs)
