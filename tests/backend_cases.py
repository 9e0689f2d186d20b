"""Short runs of each kind of dynamics and target, and the comparison of two backends."""

import numpy as np
from support import regression

import sgmc

DENSE = np.eye(3) + 0.4
DECAY = sgmc.PolynomialDecay(0.05, 2, 0.6, floor=0.01)
SAMPLERS = {
    "sgld": sgmc.SGLD(0.01),
    "sgld-schedules": sgmc.SGLD(DECAY, temperature=lambda t: 1 / (1 + t)),
    "rmsprop-sgld": sgmc.SGLD(0.01, preconditioner=sgmc.RMSprop(0.8)),
    "rmsprop-ubu": sgmc.SGHMC(
        0.05, 2.0, integrator="ubu", preconditioner=sgmc.RMSprop(freeze=False)
    ),
    "ubu": sgmc.SGHMC(DECAY, 2.0, 2, [1, 2, 3], 0.1, "ubu"),
    "sgnht": sgmc.SGNHT(0.05, 1.0, mass=[1, 2, 3]),
    "amagold": sgmc.AMAGOLD(0.05, 0.5, 3, mass=[1, 2, 3]),
    "cyclical": sgmc.SGLD(sgmc.Cyclical(0.005, 7, 0.3)),
    "exchange": sgmc.ReplicaExchange(sgmc.SGHMC(0.05, 2.0), [1, 1.5, 3], swap_every=3),
    "euler": sgmc.SGHMC(0.05, 2.0, 3, noise_variance=0.5, integrator="euler"),
    "baoab": sgmc.SGHMC(0.05, 2.0, mass=2.0, temperature=0.5),
    "baoab-redrawn": sgmc.SGHMC(DECAY, 2.0, 2, mass=[1, 2, 3], noise_variance=0.1),
    "baoab-dense": sgmc.SGHMC(0.05, 2.0, mass=DENSE),
    "hmc": sgmc.HMC(0.6, 3, temperature=2.0),
    "hmc-dense": sgmc.HMC(0.5, 2, mass=DENSE),
    "unadjusted": sgmc.HMC(DECAY, 3, mass=[1, 2, 3], metropolis=False),
}
TARGETS = {
    "gaussian": sgmc.Gaussian([1, 2, 3], DENSE),
    "noisy": sgmc.Gaussian([1, 2, 3], [1, 2, 3], gradient_noise=0.5),
    "mixture": sgmc.GaussianMixture([[0, 1, 2], [1, 0, 0]], [DENSE, np.eye(3)], [1, 2], 0.5),
    "regression": sgmc.GLM(*regression("logistic", 11)),
    "callback": sgmc.Target(lambda x: -(x**3), lambda x: -(x**4).sum() / 4, dim=3),
}


def run(target, sampler, **options):
    options = {
        "draws": 8,
        "warmup": 3,
        "thin": 2,
        "chains": 3,
        "seed": 5,
        "check": False,
        **options,
    }
    return sgmc.sample(target, sampler, **options)


def assert_backends_agree(target, sampler, dtype, **options):
    cpu, plain = (run(target, sampler, backend=b, dtype=dtype, **options) for b in ("cpu", "numpy"))
    assert cpu.draws.dtype == plain.draws.dtype == dtype
    assert np.ptp(cpu.draws, axis=1).max() > 0
    np.testing.assert_allclose(cpu.draws, plain.draws, atol=1e-9 if dtype == "float64" else 2e-3)
    for name, values in cpu.stats.items():
        np.testing.assert_allclose(values, plain.stats[name])
