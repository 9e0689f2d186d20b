"""What a pickled trace of a network can do."""

import numpy as np
import pytest
from small_fits import QUICK, again
from support import regression

import sgmc


@pytest.mark.parametrize("family", ["softmax", "gaussian"])
def test_a_network_predicts_new_rows(family):
    X, y = regression(family, 60)
    trace = sgmc.sample(sgmc.MLP(X, y, hidden=4), sgmc.SGLD(1e-4), **QUICK)
    back = again(trace)
    assert np.array_equal(back.predict(X[:5], interval=0.9), trace.predict(X[:5], interval=0.9))
    with pytest.raises(ValueError, match=r"another interval needs the target.*load\(trace"):
        back.summary(0.5)
