"""What every public target shares."""

import pickle

import pytest

import sgmc


class Mine(sgmc.Target):
    pass


class Well(sgmc.DoubleWell):
    pass


def test_a_subclass_appears_under_its_own_name():
    assert repr(pickle.loads(pickle.dumps(Well()))) == "Well in 1 dimension"
    target = Mine(lambda x: -x, dim=2)
    assert repr(target) == "Mine in 2 dimensions"
    with pytest.raises(ValueError, match="Mine lacks"):
        sgmc.sample(target, sgmc.HMC(0.1, 5))
