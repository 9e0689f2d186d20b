"""An LDA's default sampler, against exact answers on small and large corpora."""

import copy
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import optimize, sparse, stats
from scipy.special import gammaln, roots_jacobi, softmax

import sgmc
from sgmc._engine.plan import Plan
from sgmc._models.lda import warm_up as tuning
from sgmc._models.lda.gibbs import Gibbs, GibbsRunner


def documents(chances, count, length, seed=0):
    """Sparse counts of documents that are all of one topic."""
    words = np.random.default_rng(seed).choice(len(chances), count * length, p=chances)
    entries = np.ones(len(words)), (np.arange(len(words)) // length, words)
    return sparse.csr_array(entries, shape=(count, len(chances)))


def zipf(words, power):
    return softmax(-power * np.log(np.arange(1, words + 1)))


def assert_dirichlet(draws, shapes, size):
    """Within five Monte Carlo errors of `size` independent draws. `draws` is (draws, words)."""
    exact = stats.beta(shapes, shapes.sum() - shapes)
    mean, variance, kurtosis = exact.stats("mvk")
    draws = draws.astype(float)
    assert (abs(draws.mean(axis=0) - mean) < 5 * np.sqrt(variance / size)).all()
    assert (abs(np.log(draws.var(axis=0) / variance)) < 5 * np.sqrt((2 + kurtosis) / size)).all()


@pytest.mark.parametrize("topics", [2, 11])
def test_reseating_matches_enumeration(topics, isa, dtype):
    owners, words, alpha, beta = np.array([0, 0, 0, 2]), np.array([0, 0, 2, 2]), 0.3, 0.2
    seats = np.array(list(itertools.product(range(topics), repeat=4)))
    chosen = np.eye(topics)[seats]
    by_document, by_word = (np.eye(3)[index].T @ chosen for index in (owners, words))
    logs = gammaln(by_document + alpha).sum(axis=(1, 2)) + gammaln(by_word + beta).sum(axis=(1, 2))
    chances = softmax(logs - gammaln(chosen.sum(axis=1) + 3 * beta).sum(axis=1))

    def together(seats):
        return np.array([seats[:, i] == seats[:, j] for i in range(4) for j in range(i)])

    # With an empty document, and a stored zero.
    counts = sparse.csr_array(([2, 0, 1, 1], [0, 1, 2, 2], [0, 3, 3, 4]), shape=(3, 3))
    model = sgmc.LDA(counts, topics, topic_prior=alpha, word_prior=beta)
    dtype = np.dtype(dtype).type
    plan = Plan(Gibbs(1, 1, sweeps=2), 0, np.ones(model.dim))
    runner = GibbsRunner(model._density, plan, dtype)
    seating, found = runner.seat(0, 0, np.ones(model.dim, dtype)), np.empty((10_000, 4), int)
    for iteration in range(len(found)):
        runner.reseat(0, iteration, seating)
        found[iteration] = seating.seats
    np.testing.assert_array_equal(seating.counts, np.eye(3)[words].T @ np.eye(topics)[found[-1]])
    np.testing.assert_array_equal(seating.totals, seating.counts.sum(axis=0))
    # Five errors of a proportion, at an effective size of 3,000.
    np.testing.assert_allclose(together(found).mean(axis=1), together(seats) @ chances, atol=0.045)
    np.testing.assert_allclose(np.bincount(found.ravel()) / found.size, 1 / topics, rtol=0.3)


@pytest.mark.parametrize(
    ("count", "prior", "minibatch"),
    [(5, 0.05, None), (3000, 0.5, 100), pytest.param(100_000, 0.05, None, marks=pytest.mark.slow)],
)
def test_one_topic_with_common_and_rare_words(count, prior, minibatch):
    counts = documents(zipf(150, 3), count, 10)
    trace = sgmc.sample(sgmc.LDA(counts, 1, word_prior=prior), minibatch=minibatch, seed=0)
    assert_dirichlet(trace.draws.reshape(-1, 150), counts.sum(axis=0) + prior, 4000)
    assert minibatch is None or trace.settings["minibatch"] == sgmc.Minibatch(minibatch)


def test_a_tiny_prior_leaves_an_unused_topic_on_one_word():
    model = sgmc.LDA([[30, 0, 0]], 2, topic_prior=1e-6, word_prior=1e-5)
    trace = sgmc.sample(model, draws=100, chains=1, seed=0, check=False)
    assert np.median(trace["topics"].max(axis=-1), axis=1).min() > 0.999


@pytest.mark.slow
def test_topics_with_their_own_words():
    """Hardly a token strays from its document's topic, so each topic is a Dirichlet."""
    parts = [documents(zipf(30, 2), count, 20, count) for count in (12_000, 6000, 2000)]
    trace = sgmc.sample(sgmc.LDA(sparse.block_diag(parts), 3, topic_prior=0.01), seed=0)
    for k, shapes in enumerate(sparse.block_diag([p.sum(axis=0)[None] for p in parts]).toarray()):
        found = trace["topics"][:, :, trace.topics()[:, 30 * k].argmax()]
        assert_dirichlet(found.reshape(-1, 90), shapes + 0.05, 4000)


def two_topics_exactly(counts, topic_prior, near):
    """The posterior mean and sd under word_prior=1, by importance sampling about the mode.

    A document's share is one number, which quadrature integrates out exactly.
    """
    nodes, masses = roots_jacobi(counts.sum(axis=1).max() // 2 + 1, *[topic_prior - 1] * 2)
    mixes = np.stack([1 + nodes, 1 - nodes], axis=1) / 2
    distinct, repeats = np.unique(counts, axis=0, return_counts=True)

    def topics_at(u):
        return softmax(np.pad(u.reshape(2, -1), [(0, 0), (1, 0)]), axis=1)

    def energy(u):
        topics = topics_at(u)
        likelihoods = np.exp(distinct @ np.log(mixes @ topics).T) @ masses
        return -np.log(likelihoods) @ repeats - np.log(topics).sum()

    mode = optimize.minimize(energy, np.log(near[:, 1:] / near[:, :1]).ravel(), jac="3-point").x
    hessian = optimize.approx_fprime(mode, lambda u: optimize.approx_fprime(u, energy, 1e-3), 1e-3)
    proposal = stats.multivariate_t(mode, np.linalg.inv(hessian), df=10, seed=0)
    points = proposal.rvs(6000)
    weights = softmax([-energy(u) for u in points] - proposal.logpdf(points))
    assert 1 / (weights @ weights) > 2000
    topics = np.array([topics_at(u) for u in points])
    mean = np.tensordot(weights, topics, 1)
    return mean, np.sqrt(np.tensordot(weights, (topics - mean) ** 2, 1))


@pytest.mark.slow
def test_overlapping_topics_on_many_documents():
    truth = np.array([[0.6, 0.3, 0.08, 0.02], [0.05, 0.1, 0.35, 0.5]])
    random = np.random.default_rng(0)
    counts = random.multinomial(8, random.dirichlet([0.3, 0.3], 10_000) @ truth)
    trace = sgmc.sample(sgmc.LDA(counts, 2, topic_prior=0.3, word_prior=1), seed=0)
    mean, sd = two_topics_exactly(counts, 0.3, trace.topics())
    size = trace.summary()["ess_bulk"].min()
    assert size > 100
    assert abs((trace.topics() - mean) / sd).max() < 4 * np.sqrt(1 / size + 1 / 2000)
    assert abs(trace.sd() / sd.ravel() - 1).max() < 4 * np.sqrt((1 / size + 1 / 2000) / 2)


COUNTS = np.random.default_rng(0).poisson(0.6, (40, 12))
MODEL = sgmc.LDA(COUNTS, 3, topic_prior=0.3)


@pytest.fixture(params=[None, 15])
def options(request, monkeypatch):
    """For runs of a few iterations a draw, which cross several renewals."""
    monkeypatch.setattr(tuning, "LONGEST", 200)
    monkeypatch.setattr(tuning, "RENEWAL_PASSES", 7)
    minibatch = request.param or len(COUNTS)
    return {"minibatch": minibatch, "warmup": 2, "thin": 2, "chains": 3, "seed": 0, "check": False}


def test_a_run_resumes_to_the_same_bits_from_anywhere(options, tmp_path):
    whole = sgmc.sample(MODEL, draws=30, **options)
    sgmc.sample(MODEL, draws=1, store=tmp_path, **options)
    for more in 1, 3, 7, 18:
        resumed = sgmc.resume(tmp_path, sgmc.LDA(iter([COUNTS]), 3, topic_prior=0.3), draws=more)
    np.testing.assert_array_equal(resumed.draws, whole.draws)
    with ThreadPoolExecutor(2) as executor:
        spread = sgmc.sample(MODEL, draws=30, executor=executor, **options)
    np.testing.assert_array_equal(spread.draws, whole.draws)


def test_a_chain_that_is_copied_or_moved(options):
    chain = sgmc.Chain(MODEL, **options)
    early, copied = chain.advance(3), copy.deepcopy(chain)
    late = chain.advance(9)
    np.testing.assert_array_equal(copied.advance(9), late)
    whole = sgmc.sample(MODEL, draws=12, **options).draws
    np.testing.assert_array_equal(np.concatenate([early, late], axis=1), whole)
    unmoved, copied = copy.deepcopy(chain), copy.deepcopy(chain)
    chain.position = copied.position = np.eye(3).repeat(4, axis=1).ravel()
    moved = chain.advance(1)
    np.testing.assert_array_equal(copied.advance(1), moved)
    assert (unmoved.advance(1) != moved).any()


def test_a_stored_run_does_not_grow_with_the_corpus(tmp_path):
    sizes = []
    for repeats in 1, 100:
        model = sgmc.LDA(np.tile(COUNTS, (repeats, 1)), 1)
        sgmc.sample(model, draws=2, warmup=0, seed=0, check=False, store=tmp_path / str(repeats))
        sizes.append(sum(file.stat().st_size for file in (tmp_path / str(repeats)).iterdir()))
    assert abs(sizes[1] - sizes[0]) < 1000
