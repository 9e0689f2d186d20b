"""Jumps between modes are made on the host, between the device's trajectories."""

import numpy as np

import sgmc


def test_jumps_match_the_cpu(gpu):
    target = sgmc.GaussianMixture([-4, 4], [0.25, 0.06], [0.3, 0.7])
    options = {"draws": 20, "warmup": 0, "seed": 0, "check": False}
    there, here = (sgmc.sample(target, backend=name, **options) for name in ("cuda", "cpu"))
    assert there.settings["modes"] == 2
    np.testing.assert_allclose(there.draws, here.draws, atol=1e-4)
