"""LDA against exact answers and planted topics, and the methods of its trace."""

import itertools

import numpy as np
import pytest
from scipy.special import gammaln
from topic_cases import COUNTS, MODEL, SHARES, STATED, TRUTH, matched, plant

import sgmc


@pytest.fixture(scope="module")
def trace():
    return sgmc.sample(MODEL, draws=100, warmup=20, chains=2, seed=0)


@pytest.mark.parametrize("prior", [0.05, 1.0])
def test_sgld_on_one_topic_has_the_dirichlet_posterior(prior):
    totals = np.array([0, 0, 1, 3, 10, 46])
    counts = np.random.default_rng(0).multinomial(totals, np.full(20, 0.05)).T
    trace = sgmc.sample(sgmc.LDA(counts, 1, word_prior=prior), sgmc.SGLD(), draws=1500, seed=0)
    a = totals + prior
    mean = a / a.sum()
    sd = np.sqrt(mean * (1 - mean) / (a.sum() + 1))
    # Draws are a unit of time apart, so their correlation is 1/e. A weight that has gone below 0
    # takes about h/a of time to return, which adds little. A gamma's excess kurtosis is 6/a.
    size = trace.draws[..., 0].size * (np.e - 1) / (np.e + 1)
    assert (abs(trace.mean() - mean) < 4 * sd / np.sqrt(size)).all()
    step_bias = trace.settings["step_size"] / 2
    assert (abs(trace.sd() / sd - 1) < step_bias + 4 * np.sqrt((2 + 6 / a) / 4 / size)).all()
    assert trace.draws.min() > 0
    np.testing.assert_allclose(trace.draws.sum(axis=-1), 1, rtol=1e-5)


@pytest.mark.parametrize("topics", [2, 11])
def test_gibbs_step_matches_enumeration(topics, isa, dtype):
    words, prior, repeats = [0, 0, 2], 0.3, 4000
    chances = np.random.default_rng(0).dirichlet(np.ones(3), topics)
    exact = np.zeros((3, topics))
    for seats in itertools.product(range(topics), repeat=3):
        weight = np.exp(gammaln(np.bincount(seats, minlength=topics) + prior).sum())
        np.add.at(exact, (words, seats), weight * chances[seats, words].prod())
    model = sgmc.LDA(np.tile([2, 0, 1], (repeats, 1)), topics, topic_prior=prior)
    kernel = model._density.gibbs_kernel(np.dtype(dtype).type, model._density.corpus)
    counts = np.zeros((3, topics), dtype)
    kernel.assign(np.ascontiguousarray(chances.T, dtype), np.arange(repeats), 0, counts)
    exact *= 3 / exact.sum()
    assert (abs(counts / repeats - exact) <= 4 * np.sqrt(exact / repeats)).all()


@pytest.mark.parametrize("sampler", [None, sgmc.SGLD()])
def test_two_topics_match_exact_hmc(sampler):
    """With two topics a document's share is one number, which quadrature integrates out."""
    counts, _ = plant(np.array([[0.6, 0.3, 0.08, 0.02], [0.05, 0.1, 0.35, 0.5]]), 60, 8, 0.5)
    share = np.sin((np.arange(6) + 0.5) * np.pi / 12) ** 2  # exact for a Beta(1/2, 1/2) prior
    mixes, repeats = (
        np.stack([share, 1 - share], axis=1),
        np.unique_counts(counts @ 9 ** np.arange(4)),
    )
    distinct = repeats.values[:, None] // 9 ** np.arange(4) % 9

    def parts(u):
        w = np.exp(u.reshape(-1, 2, 4))
        topics = w / w.sum(axis=-1, keepdims=True)
        chances = mixes @ topics
        return w, topics, chances, np.exp(distinct @ np.log(chances).swapaxes(1, 2))

    def log_density(u):
        w, _, _, likelihood = parts(u)
        return np.log(likelihood.sum(axis=-1)) @ repeats.counts + (np.log(w) - w).sum(axis=(1, 2))

    def gradient(u):
        w, topics, chances, likelihood = parts(u)
        weights = likelihood / likelihood.sum(axis=-1, keepdims=True) * repeats.counts[:, None]
        n = topics * (mixes.T @ (weights.swapaxes(1, 2) @ distinct / chances))
        return (1 - w + n - topics * n.sum(axis=-1, keepdims=True)).reshape(u.shape)

    def ordered(topics):
        topics = topics.reshape(-1, 2, 4)
        return np.where(topics[:, :1, :1] > topics[:, 1:, :1], topics, topics[:, ::-1])

    target = sgmc.Target(gradient, log_density, dim=8, vectorized=True)
    hmc = sgmc.sample(
        target, sgmc.HMC(0.08, 8), draws=150, warmup=40, chains=16, seed=0, check=False
    )
    exact = ordered(parts(hmc.draws)[1])
    model = sgmc.LDA(counts, 2, topic_prior=0.5, word_prior=1)
    found = ordered(sgmc.sample(model, sampler, draws=300, seed=0).draws)
    # Either run has an effective size of about 300 or more.
    assert (abs(found.mean(axis=0) - exact.mean(axis=0)) < 0.3 * exact.std(axis=0)).all()
    np.testing.assert_allclose(found.std(axis=0), exact.std(axis=0), rtol=0.2)


def test_planted_topics_and_shares_are_recovered(trace):
    order, distances = matched(TRUTH, trace.topics())
    assert distances.max() < 0.07  # 2,000 tokens a topic leave about 0.04
    assert 0.1 < MODEL.topic_prior < 0.4
    assert [trace.top_words(1)[k][0] for k in order] == TRUTH.argmax(axis=1).tolist()
    mean, lower, upper = (a[:, order] for a in trace.predict(COUNTS[200:], interval=0.9))
    assert abs(mean - SHARES[200:]).mean() < 0.05
    sizable = SHARES[200:] > 0.05
    assert 0.8 < ((lower < SHARES[200:]) & (SHARES[200:] < upper))[sizable].mean() < 0.98
    assert trace.predict(COUNTS[:3], per_draw=True).shape == (200, 3, 4)


def test_overlapping_bars_are_recovered():
    eye, ones = np.eye(4), np.ones(4)
    bars = np.vstack([np.kron(eye, ones), np.kron(ones, eye)]) / 4
    trace = sgmc.sample(
        sgmc.LDA(plant(bars, 400, 60, 1)[0], 8), draws=50, warmup=20, chains=1, seed=0
    )
    assert matched(bars, trace.topics())[1].max() < 0.15  # two bars are 0.75 or more apart


def test_perplexity_is_near_the_truths(trace):
    new = COUNTS[200:]
    best = np.exp(-(new * np.log(SHARES[200:] @ TRUTH + 1e-300)).sum() / new.sum())
    # Four shares from 20 tokens cost about 3/40 nats a token.
    assert best < trace.perplexity(new) < 1.15 * best
    assert trace.perplexity(iter([new[:7], new[7:]])) == pytest.approx(trace.perplexity(new))


def test_topics_are_matched_across_chains(trace):
    init = np.stack([trace.topics(), trace.topics()[::-1]]).reshape(2, -1)
    switched = sgmc.sample(MODEL, draws=200, chains=2, init=init, **STATED)
    assert abs(switched.draws[0].mean(axis=0) - switched.draws[1].mean(axis=0)).max() > 0.1
    np.testing.assert_allclose(switched.topics(), trace.topics(), atol=0.01)
    np.testing.assert_allclose(switched.mean(), trace.mean(), atol=0.01)
    assert switched.sd().max() < 0.02
    assert switched.summary()["agreement"].min() > 0.95


def test_summary_and_names(trace):
    summary = trace.summary()
    assert summary["share"].sum() == pytest.approx(1)
    assert "200 documents" in repr(summary) and "topic 3" in summary._repr_html_()
    np.testing.assert_array_equal(trace["topics[2,59]"], trace.draws[..., 179])
    assert trace["topics"].shape == (2, 100, 4, 60)
    assert len(trace.plot_schedule().axes) == 1
    with pytest.raises(TypeError, match="does not apply"):
        trace.check_bias()


def test_default_draws_fit_in_memory():
    from scipy import sparse

    wide = sgmc.LDA(sparse.eye_array(20, 50_000), 20)
    assert 4 * wide._density.default_draws * wide.dim * 4 <= 2**29
    assert MODEL._density.default_draws == 1000
