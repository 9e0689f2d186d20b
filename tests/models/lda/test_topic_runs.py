"""An LDA's runs when they are stored, pickled or sent elsewhere."""

import pickle

import numpy as np
import pytest
from topic_cases import COUNTS, MODEL, STATED, TRUTH

import sgmc


def test_bits_ignore_threads_and_length():
    one = sgmc.sample(MODEL, draws=30, warmup=5, chains=3, threads=1, **STATED)
    copy = pickle.loads(pickle.dumps(MODEL))
    other = sgmc.sample(copy, draws=20, warmup=5, chains=2, threads=2, **STATED)
    np.testing.assert_array_equal(one.draws[:2, :20], other.draws)
    assert (one.draws[0] != one.draws[1]).any()


def test_a_stored_run_resumes_to_the_same_bits(tmp_path):
    options = {"warmup": 5, "chains": 2, "init": TRUTH.ravel(), "check": False, **STATED}
    sgmc.sample(MODEL, draws=12, store=tmp_path / "run", **options)
    streamed = sgmc.LDA(iter([COUNTS[:90], COUNTS[90:200]]), 4, topic_prior=MODEL.topic_prior)
    sgmc.resume(tmp_path / "run", streamed, draws=8)
    stored, whole = sgmc.load(tmp_path / "run", MODEL), sgmc.sample(MODEL, draws=20, **options)
    np.testing.assert_array_equal(stored.draws, whole.draws)
    np.testing.assert_allclose(stored.topics(), whole.topics())
    with pytest.raises(ValueError, match="differ"):
        sgmc.resume(tmp_path / "run", sgmc.LDA(COUNTS[:200], 4, topic_prior=3), draws=1)
