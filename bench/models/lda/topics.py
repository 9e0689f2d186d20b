"""LDA: the simplex sampler, planted topics, and held-out perplexity against scikit-learn.

python -m bench.models.lda.topics [dirichlet] [planted] [reuters]
"""

import sys
import time

import lda.datasets
import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.decomposition import LatentDirichletAllocation

import sgmc
from bench.harness import print_table

# Documents, topics, words, mean tokens a document, and the prior on shares.
CORPORA = [
    (100, 2, 50, 30, 0.1),
    (150, 8, 1000, 1000, 0.5),
    (5000, 10, 1000, 6, 0.1),
    (100_000, 10, 2000, 20, 0.1),
    (5000, 100, 2000, 100, 0.02),
]


def cpu_seconds(function):
    started = time.process_time()
    result = function()
    return f"{time.process_time() - started:.0f}", result


def dirichlet():
    """With one topic the posterior is a Dirichlet. A reflected step is run beside SGLD's."""
    totals, prior, random = np.array([0, 1, 5, 50, 944]), 0.05, np.random.default_rng(0)
    a = totals + prior
    mean = a / a.sum()
    sd = np.sqrt(mean * (1 - mean) / (a.sum() + 1))
    counts = random.multinomial(totals, np.full(100, 0.01)).T
    model = sgmc.LDA(counts, 1, word_prior=prior)
    traces = [sgmc.sample(model, sampler, draws=10_000, seed=0) for sampler in (None, sgmc.SGLD())]
    # Its total weight wanders, so it is held at the same rate of renewal, 0.05 a step.
    w, kept = np.tile(mean, (400, 1)), []
    for _ in range(2000):
        h = 0.05 / (1 + totals.sum())
        w = abs(
            w + h * (a - w - totals.sum() * w) + np.sqrt(2 * h * w) * random.normal(size=w.shape)
        )
        kept.append(w := w / w.sum(axis=1, keepdims=True))
    reflected = np.concatenate(kept[200:])
    moments = [*((t.mean(), t.sd()) for t in traces), (reflected.mean(0), reflected.std(0))]
    ratios = [ratio for found in moments for ratio in (found[0] / mean, found[1] / sd)]
    rows = [[str(n), *(f"{r[j]:.2f}" for r in ratios)] for j, n in enumerate(totals)]
    header = ["Word's count", "Mean", "Sd", "Mean, SGLD", "Sd, SGLD"]
    header += ["Mean, reflected", "Sd, reflected"]
    print_table("Ratios to the exact Dirichlet posterior", header, rows)


def plant(documents, topics, words, length, prior):
    random = np.random.default_rng(0)
    truth = random.dirichlet(np.full(words, 0.05), topics)
    shares = random.dirichlet(np.full(topics, prior), documents)
    sizes = random.multinomial(random.poisson(length, documents), shares).T
    rows = np.concatenate([np.repeat(np.arange(documents), n) for n in sizes])
    drawn = [random.choice(words, n.sum(), p=p) for n, p in zip(sizes, truth, strict=True)]
    entries = np.ones(len(rows)), (rows, np.concatenate(drawn))
    return sparse.csr_array(entries, shape=(documents, words)), truth


def planted():
    rows = []
    for corpus in CORPORA:
        counts, truth = plant(*corpus)
        model = sgmc.LDA(counts, len(truth))
        seconds, trace = cpu_seconds(lambda m=model: sgmc.sample(m, chains=2, seed=0))
        found = trace.topics()
        distances = np.array([abs(topic - found).sum(axis=1) / 2 for topic in truth])
        errors = distances[linear_sum_assignment(distances)]
        figures = f"{model.topic_prior:g}", f"{errors.mean():.3f}", f"{errors.max():.3f}"
        rows.append([*(f"{n:,}" for n in corpus), *figures, seconds, str(len(trace.warnings))])
    header = ["Documents", "Topics", "Words", "Length", "Prior", "Fitted", "Mean", "Worst"]
    print_table("Total variation from planted topics", [*header, "CPU s", "Warnings"], rows)


def perplexity(topics, counts):
    """Document completion, in code that neither library shares, at the best of several priors."""
    topics = topics / topics.sum(axis=1, keepdims=True)
    seen = np.random.default_rng(0).binomial(counts, 0.5)
    scores = []
    for prior in 0.01, 0.03, 0.1, 0.3, 1:
        shares = np.ones((len(counts), len(topics)))
        for _ in range(50):
            shares = prior + shares * (seen / (shares @ topics) @ topics.T)
        chances = shares / shares.sum(axis=1, keepdims=True) @ topics
        scores.append(np.exp(-np.average(np.log(chances), weights=counts - seen)))
    return min(scores)


def reuters(sizes=(20,)):
    counts = lda.datasets.load_reuters()
    held_out = np.arange(len(counts)) % 5 == 0
    train, test = sparse.csr_array(counts[~held_out]), counts[held_out]
    rows = []
    for topics in sizes:
        seconds, trace = cpu_seconds(lambda k=topics: sgmc.sample(sgmc.LDA(train, k), seed=0))
        peers = []
        for word_prior, batch in (0.05, 32), (0.2, 32), (0.05, 128):
            peer = LatentDirichletAllocation(
                topics,
                learning_method="online",
                topic_word_prior=word_prior,
                batch_size=batch,
                max_iter=50,
                random_state=0,
            )
            taken, _ = cpu_seconds(lambda peer=peer: peer.fit(train))
            peers.append((perplexity(peer.components_, test), taken))
        best, taken = min(peers)
        ours = perplexity(trace.topics(), test)
        figures = f"{ours:.0f}", f"{best:.0f}", f"{ours / best:.2f}"
        rows.append([str(topics), *figures, seconds, taken])
    header = ["Topics", "sgmc", "scikit-learn", "Ratio", "sgmc, CPU s", "scikit-learn, CPU s"]
    print_table("Held-out perplexity on Reuters", header, rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (dirichlet, planted, reuters)}
    for name in sys.argv[1:] or parts:
        parts[name]()
