"""A network's runs when they are stored, pickled or sent elsewhere."""

import numpy as np
from network_cases import data, short_run

import sgmc


def test_a_stored_run_resumes(tmp_path):
    X, y = data()
    model = sgmc.MLP(X, y, 4)
    short_run(model, store=tmp_path / "run", draws=3)
    resumed, whole = sgmc.resume(tmp_path / "run", model, draws=3), short_run(model)
    np.testing.assert_array_equal(resumed.predict(X), whole.predict(X))
