"""An LDA's runs when they are stored, pickled or split over threads."""

import pickle

import numpy as np
import pytest
from small_fits import again
from stored_runs import sample
from topic_cases import COUNTS, MODEL, STATED, TRUTH, small_model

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


def test_a_renamed_vocabulary_is_refused(tmp_path):
    counts = np.random.default_rng(0).poisson(2, (12, 4))
    model, renamed = (sgmc.LDA(counts, 2, vocabulary=list(words)) for words in ("abcd", "abdc"))
    options = {"draws": 3, "warmup": 0, "chains": 1, "seed": 0, "check": False}
    in_memory = sgmc.sample(model, sgmc.SGLD(0.01), **options)
    sgmc.sample(model, sgmc.SGLD(0.01), store=tmp_path, **options)
    for way, run in [(sgmc.load, tmp_path), (sgmc.resume, tmp_path), (sgmc.resume, in_memory)]:
        with pytest.raises(ValueError, match="vocabulary has other words"):
            way(run, renamed)
    assert sgmc.load(tmp_path, sgmc.LDA(counts, 2)).draws.shape[1] == 3


def test_the_summary_and_mean_of_stored_topics_need_their_model(tmp_path):
    trace = sample("LDA", draws=10, store=tmp_path)
    assert "load(path, target)" in str(sgmc.load(tmp_path).summary())
    assert str(sgmc.load(tmp_path, small_model()).summary()) == str(trace.summary())
    with pytest.raises(ValueError, match="needs the target"):
        sgmc.load(tmp_path).mean()


def test_topics_opened_without_their_model(tmp_path):
    options = {"draws": 2, "warmup": 0, "chains": 1, "seed": 0, "check": False}
    sgmc.sample(sgmc.LDA(np.eye(4), 2, topic_prior=0.1), store=tmp_path, **options)
    with pytest.raises(AttributeError, match=r"load\(path, target\)"):
        sgmc.load(tmp_path).top_words()
    with pytest.raises(ValueError, match="needs the target"):
        sgmc.load(tmp_path).to_arviz()


def test_an_lda_has_its_topics_and_predicts_new_documents():
    trace, new = sample("LDA", draws=10), np.random.default_rng(1).poisson(1, (3, 12))
    back = again(trace)
    assert np.array_equal(back.topics(), trace.topics())
    assert back.top_words() == trace.top_words()
    assert np.array_equal(back.predict(new, interval=0.9), trace.predict(new, interval=0.9))
    assert back.perplexity(new) == trace.perplexity(new)
    assert back[:, 5:].topics().shape == (2, 12)
    assert back.to_arviz().posterior["topics"].shape == (2, 10, 2, 12)
    with pytest.raises(ValueError, match="fitted documents needs the target"):
        back.predict()
    assert np.array_equal(sgmc.load(back, small_model()).predict(), trace.predict())
