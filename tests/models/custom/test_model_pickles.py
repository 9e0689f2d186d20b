"""Pickles of Models, whose functions are wrapped in several ways."""

import pickle

import numpy as np
import pytest
from grouped_cases import GROUP, Y, by_group, fitted, start, weight_decay

import sgmc


def by_key(p, rows):
    return by_group(p, rows["group"], rows["y"])


def by_tuple(p, rows):
    return by_group(p, *rows)


@pytest.mark.parametrize(
    ("function", "data"),
    [(by_group, (GROUP, Y)), (by_tuple, (GROUP, Y)), (by_key, {"group": GROUP, "y": Y})],
)
def test_a_chain_on_a_model_can_be_pickled(function, data):
    chain = start(sgmc.Model(None, function, data=data, dim=4))
    twin = pickle.loads(pickle.dumps(chain))
    assert np.array_equal(twin.advance(3), chain.advance(3))


def test_a_torch_model_can_be_pickled():
    net, data = pytest.importorskip("torch").nn.Linear(1, 1), (GROUP[:, None] + 1.0, Y)
    model = sgmc.Model.from_torch(fitted, module=net, data=data, log_prior=weight_decay)
    assert np.array_equal(
        pickle.loads(pickle.dumps(model)).gradient([1, 2]), model.gradient([1, 2])
    )
