"""The table of estimates, and the note above it."""

import numpy as np
import pytest
from small_fits import NORMAL
from support import regression

import sgmc


@pytest.mark.parametrize("unit", [1, 1e-18])
def test_summary_of_an_autoregression(unit):
    h, n = 0.1, 4 * 20_000
    trace = sgmc.sample(sgmc.Gaussian(0.0, unit**2), sgmc.SGLD(h * unit**2), draws=20_000, seed=0)
    summary, sd, ess = trace.summary(interval=0.95), unit / np.sqrt(1 - h / 2), n * h / (2 - h)
    assert summary["ess_bulk"][0] == pytest.approx(ess, rel=0.15)
    assert summary["mcse"][0] / sd == pytest.approx(ess**-0.5, rel=0.1)
    assert summary["97.5%"][0] / sd == pytest.approx(1.96, abs=0.1)
    assert summary["ess_tail"][0] > ess
    assert summary["r_hat"][0] == pytest.approx(1, abs=0.005)


def test_the_summary_says_what_was_run():
    X, y = regression("logistic", 60_000)
    model = sgmc.GLM({"<b>": X[:, 0], "x": X[:, 1]}, np.where(y, "Yes", "No"))
    summary = sgmc.sample(model, sgmc.SGHMC(), seed=0, chains=1).summary()
    for part in (
        "Event: 'Yes'",
        "Prior: Normal",
        "SGHMC, approximate",
        "Chosen:",
        "weighted",
        "r_hat",
    ):
        assert part in str(summary)
    assert "<th>&lt;b&gt;</th>" in summary._repr_html_()
    assert summary.to_pandas().loc["x", "r_hat"] == summary["r_hat"][1] < 1.02
    assert "HMC, exact" in str(sgmc.sample(NORMAL, seed=0).summary())
