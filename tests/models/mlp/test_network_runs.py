"""A network's runs when they are stored or pickled."""

import numpy as np
import pytest
from network_cases import data, network, short_run
from small_fits import QUICK, again
from stored_runs import sample
from support import regression

import sgmc


def test_a_stored_run_resumes(tmp_path):
    X, y = data()
    model = sgmc.MLP(X, y, 4)
    short_run(model, store=tmp_path / "run", draws=3)
    resumed, whole = sgmc.resume(tmp_path / "run", model, draws=3), short_run(model)
    np.testing.assert_array_equal(resumed.predict(X), whole.predict(X))


def test_another_network_is_refused(tmp_path):
    sample("MLP", draws=5, store=tmp_path)
    for options in ({"activation": "tanh"}, {"prior_scale": 1.0}):
        with pytest.raises(ValueError, match="not the target"):
            sgmc.resume(tmp_path, network(**options))


def test_the_summary_of_a_stored_network_needs_its_model(tmp_path):
    trace = sample("MLP", draws=10, store=tmp_path)
    assert "load(path, target)" in str(sgmc.load(tmp_path).summary())
    assert str(sgmc.load(tmp_path, network()).summary()) == str(trace.summary())


@pytest.mark.parametrize("family", ["softmax", "gaussian"])
def test_a_network_predicts_new_rows(family):
    X, y = regression(family, 60)
    trace = sgmc.sample(sgmc.MLP(X, y, hidden=4), sgmc.SGLD(1e-4), **QUICK)
    back = again(trace)
    assert np.array_equal(back.predict(X[:5], interval=0.9), trace.predict(X[:5], interval=0.9))
    with pytest.raises(ValueError, match=r"another interval needs the target.*load\(trace"):
        back.summary(0.5)
