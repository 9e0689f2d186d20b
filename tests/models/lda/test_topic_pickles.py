"""What a pickled trace of an LDA can do."""

import numpy as np
import pytest
from small_fits import again
from stored_runs import CASES, sample

import sgmc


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
    assert np.array_equal(sgmc.load(back, CASES["LDA"][0]()).predict(), trace.predict())
