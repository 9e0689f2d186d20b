"""Indexing a trace by name, or by chains and draws."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_fits import DECAYING, LINE

import sgmc


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sets(st.integers(0, 3), min_size=1).map(sorted), st.integers(-30, 29), st.integers(1, 5))
def test_a_part_keeps_its_draws_with_their_weights(chains, first, every):
    part = DECAYING[chains, first::every]
    draws, steps = DECAYING.draws[chains, first::every], DECAYING.stats["step_size"][first::every]
    assert np.array_equal(part.draws, draws)
    np.testing.assert_allclose(part.mean(), np.average(draws.mean(axis=0), 0, steps))
    assert (part.settings["chains"], part.settings["draws"]) == draws.shape[:2]
    last = part._result.warmup + len(steps) * part._result.thin - 1
    assert steps[-1] == pytest.approx(0.1 * (1 + last) ** -0.3)


def test_parts_of_a_stored_run_stay_on_disk_and_keep_its_warnings(tmp_path):
    with pytest.warns(sgmc.SamplingWarning, match="too few"):
        trace = sgmc.sample(sgmc.DoubleWell(), sgmc.HMC(0.1, 5), draws=20, store=tmp_path / "run")
    part = sgmc.load(tmp_path / "run")[1:, 4:][[0, 1], ::2]
    assert isinstance(part.draws, np.memmap)
    assert np.array_equal(part["x"], trace["x"][1:3, 4::2])
    assert np.array_equal(part.stats["acceptance"], trace.stats["acceptance"][1:3])
    assert part.warnings == [f"Of the whole run: {trace.warnings[0]}"]


def test_wrong_keys_are_explained():
    for key in (0, slice(10, None), ["x0", "x1"], (0, 3), (0, slice(None), 1)):
        with pytest.raises(TypeError, match=r"trace\[:, 500::2\]"):
            DECAYING[key]
    for key in (np.s_[:, 30:], np.s_[:, ::-1], np.s_[[1, 0], :], np.s_[[1, 1], :], np.s_[4, :]):
        with pytest.raises(IndexError):
            DECAYING[key]
    with pytest.raises(KeyError, match="Did you mean 'x1'"):
        DECAYING["x11"]
    with pytest.raises(KeyError, match=r"columns are 'mean'.*to_pandas"):
        DECAYING.summary()["x1"]
    assert "x1" in DECAYING and "y" not in DECAYING
    with pytest.raises(ValueError, match="sliced"):
        sgmc.resume(DECAYING[:, 10:], LINE, draws=5)
