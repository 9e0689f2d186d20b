"""Word counts as people keep them give one answer, or an error that says why not."""

import tracemalloc
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

import sgmc
from sgmc._core import machine

COUNTS = np.random.default_rng(0).poisson(np.kron(np.eye(2), np.full((6, 3), 2.0)))
WORDS = ["ant", "bee", "fly", "elm", "oak", "yew"]
FRAME = pd.DataFrame(COUNTS, columns=WORDS)


def run(counts, **options):
    model = sgmc.LDA(counts, 2, topic_prior=0.1, **options)
    start = 1 + 9 * np.eye(2).repeat([3, model.dim // 2 - 3], axis=1).ravel()
    return sgmc.sample(model, sgmc.SGLD(0.1), draws=20, chains=1, init=start, seed=0, check=False)


def with_value(value):
    counts = COUNTS.astype(float)
    counts[3, 2] = value
    return counts


@pytest.mark.parametrize(
    "counts",
    [
        sparse.csr_matrix(COUNTS),
        sparse.csc_array(COUNTS.astype("f4")),
        sparse.coo_array(COUNTS),
        sparse.csr_matrix(COUNTS).todense(),
        COUNTS.tolist(),
        np.asfortranarray(COUNTS.astype(">i2")),
        FRAME,
        FRAME.astype("Int64"),
        pl.DataFrame(COUNTS, schema=WORDS, orient="row"),
        [COUNTS[:5], sparse.csr_array(COUNTS[5:5]), sparse.csr_array(COUNTS[5:])],
        iter(COUNTS),
        iter([FRAME[:4], FRAME[4:][WORDS[::-1]]]),
    ],
    ids=lambda counts: type(counts).__name__,
)
def test_forms_of_counts(counts):
    np.testing.assert_array_equal(run(counts).draws, run(COUNTS).draws)


def test_a_stream_is_not_held():
    alive = []

    def stream():
        for _ in range(6):
            assert sum(matrix() is not None for matrix in alive) <= 1
            alive.append(weakref.ref(matrix := sparse.csr_array(COUNTS)))
            yield matrix

    model = sgmc.LDA(stream(), 2)
    assert model.n_rows == 72 and isinstance(model._density.corpus.words, np.memmap)


def test_a_large_memory_map_is_read_by_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("sgmc._data.chunked.SMALL_BYTES", 0)
    np.save(tmp_path / "counts.npy", COUNTS)
    trace = run(np.load(tmp_path / "counts.npy", "r"))
    assert isinstance(trace._model.corpus.words, np.memmap)
    np.testing.assert_array_equal(trace.draws, run(COUNTS).draws)


def test_vocabularies():
    vectorizer = CountVectorizer(vocabulary=WORDS).fit([])
    expected = [[WORDS[j] for j in row] for row in run(COUNTS).top_words(3)]
    assert sorted(map(sorted, expected)) == [WORDS[:3], WORDS[3:]]
    assert run(FRAME).top_words(3) == expected
    for vocabulary in (
        WORDS,
        np.array(WORDS),
        vectorizer,
        dict(sorted(vectorizer.vocabulary_.items())),
    ):
        assert run(COUNTS, vocabulary=vocabulary).top_words(3) == expected


def test_empty_documents_and_unseen_words():
    padded = np.pad(COUNTS, [(2, 2), (0, 1)])
    trace = run(padded)
    np.testing.assert_allclose(trace.predict(padded[:1]), 0.5)
    assert trace.predict(padded[:0]).shape == (0, 2)
    assert 0 < trace.topics()[:, -1].max() < 0.02
    assert trace.perplexity(padded) == pytest.approx(trace.perplexity(padded[2:-2]))
    assert 50 < trace.perplexity([0, 0, 0, 0, 0, 0, 4]) < 1e4
    with pytest.raises(ValueError, match="no words to score"):
        trace.perplexity(padded[:2])


def test_new_documents():
    trace = run(FRAME)
    shares = trace.predict(COUNTS)
    np.testing.assert_array_equal(trace.predict(FRAME[WORDS[::-1]][::-1]), shares[::-1])
    np.testing.assert_array_equal(trace.predict(iter([COUNTS[:5], COUNTS[5:]])), shares)
    np.testing.assert_array_equal(trace.predict(COUNTS[4]), shares[4:5])
    for score in trace.predict, trace.perplexity:
        with pytest.raises(ValueError, match="5 columns, but the vocabulary has 6"):
            score(COUNTS[:, :5])
        with pytest.raises(ValueError, match="unknown word 'ash'"):
            score(FRAME.assign(ash=1))


@pytest.mark.parametrize(
    ("message", "counts", "options"),
    [
        ("-1 in row 3, column 2", with_value(-1), {}),
        ("0.5 in row 3, column 2.*tf-idf", sparse.csr_array(with_value(0.5)), {}),
        ("nan in row 3, column 2", with_value(np.nan), {}),
        ("inf in row 3, column 2", with_value(np.inf), {}),
        ("missing", np.ma.masked_equal(COUNTS, 1), {}),
        ("Matrix 1 of counts has 5 columns", [COUNTS, COUNTS[:, 1:]], {}),
        ("read only once", iter([]), {}),
        ("no words", 0 * COUNTS, {}),
        ("no words", [0 * COUNTS], {}),
        ("holds text", ["an ant", "an oak"], {}),
        ("differ in length", [[1, 2], [3]], {}),
        ("vocabulary has 5", COUNTS, {"vocabulary": WORDS[1:]}),
        ("in the order", COUNTS, {"vocabulary": set(WORDS)}),
        ("topics must be", COUNTS, {"topics": 0}),
        ("word_prior must be", COUNTS, {"word_prior": 0}),
    ],
)
def test_bad_input(message, counts, options):
    with pytest.raises((ValueError, TypeError), match=message):
        sgmc.LDA(counts, **{"topics": 2, **options})


@settings(max_examples=15)
@given(
    arrays(int, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 9)).filter(np.any),
    st.integers(1, 10),
)
def test_any_corpus_gives_probabilities(counts, topics):
    model = sgmc.LDA(counts, topics)
    trace = sgmc.sample(model, draws=3, warmup=1, chains=1, seed=0, check=False)
    for probabilities in trace.topics(), trace.predict(counts), trace["topics"]:
        assert probabilities.min() > 0
        np.testing.assert_allclose(probabilities.sum(axis=-1), 1, rtol=1e-5)
    assert 0.999 < trace.perplexity(counts) < np.inf


@pytest.mark.parametrize("text", [[["a", "b"], ["c"]], [["a"], ["b"]], pd.Series(["a b", "c"])])
def test_uncounted_words_are_refused(text):
    with pytest.raises(TypeError, match="CountVectorizer"):
        sgmc.LDA(text, 2)


def one_entry(documents, words):
    return sparse.coo_array(([1], ([0], [0])), shape=(documents, words))


@pytest.mark.parametrize(
    ("message", "attempt"),
    [
        ("10,000,000, and the limit is 10,000", lambda: sgmc.LDA(COUNTS, 10**7)),
        ("1,000,000,000 words would take 80.0 GB", lambda: sgmc.LDA(one_entry(5, 10**9), 2)),
        ("10,000,000,000 columns", lambda: sgmc.LDA(one_entry(5, 10**10), 2)),
        ("10,000,000,000 documents.* GB", lambda: sgmc.LDA(one_entry(10**10, 5), 2)),
        ("100,000 documents.* GB", lambda: sgmc.LDA(np.broadcast_to(1, (10**5, 10**5)), 2)),
        ("search for 10,000 topics.* GB", lambda: sgmc.sample(sgmc.LDA(COUNTS, 10_000), draws=10)),
        (
            "1,200,000,000 tokens in 4 chains.* GB",
            lambda: sgmc.sample(sgmc.LDA(np.full((600, 2), 10**6), 2, topic_prior=1)),
        ),
    ],
)
def test_absurd_sizes_are_refused_before_their_memory_is_taken(message, attempt, monkeypatch):
    monkeypatch.setattr(machine, "allowance", lambda: 4 * 10**9)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            attempt()
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_documents_as_pairs_are_not_taken_for_matrices():
    documents = [[(0, 1), (1, 2)], [(0, 3), (2, 1), (3, 1)]]
    for counts in (documents, iter(documents)):
        with pytest.raises(TypeError, match=r"\(word, count\) pairs"):
            sgmc.LDA(counts, 2)
