"""The plan for an LDA: a batch, a step, and a good mode for every chain to start from."""

import math
from dataclasses import replace

import numpy as np

from .. import native, streams
from ..backends import Backend
from ..backends.cpu import CpuBackend
from ..dynamics import Langevin
from ..minibatch import Batches, Minibatch
from ..plan import Plan
from ..samplers import SGLD, Sampler
from ..schedules import evaluate
from ..targets.lda import LDA
from ..validation import Array
from .blas import one_blas_thread
from .tuned import Tuned

# The share of the weights that one pass over the documents replaces. A batch's noise mostly
# cancels within a shuffled pass, so long as the weights remember the whole of it.
RENEWAL = 0.25
LARGEST_STEP = 0.05
# In the units of Backend.work: what a chain of the default length may spend to mix better.
CHEAP_WORK = 1e9
# Of the search for a start: its steps, and its topics as a multiple of the model's.
STAGES = ((30, 2.1), (15, 1.3), (15, 1.0))
SMOOTHING = 0.5


def plan_topics(
    backend: Backend,
    model: LDA,
    sampler: Sampler | None,
    minibatch: Minibatch | int | None,
    init: Array | None,
    chains: int,
    key: int,
) -> Tuned:
    if not isinstance(backend, CpuBackend):
        raise ValueError("An LDA's Gibbs step is compiled for the CPU only. Use backend='cpu'.")
    sampler = sampler or SGLD()
    if type(sampler) is not SGLD:
        raise ValueError(
            f"{type(sampler).__name__} cannot move on the simplex. Leave the sampler out, or give "
            "SGLD(...), which for an LDA is its Riemannian form."
        )
    batches = _batches(model, minibatch, sampler.step_size is not None)
    size = batches.size if batches else model.n_rows
    per_pass = model.n_rows / size
    step = RENEWAL / per_pass / (1 if not batches or batches.scheme == "shuffle" else 4)
    h = sampler.step_size or min(LARGEST_STEP, step)
    first = float(evaluate("step_size", h, 0, 1)[0])
    if first > 1:
        raise ValueError(
            f"step_size is {first:g}, but for an LDA it is the share of the weights that a step "
            "replaces, so at most 1. Leave it as None to have it chosen."
        )

    stride, warmup = 1, None
    if sampler.step_size is None:
        # Small corpora get nearly independent draws, and large ones at least a few passes.
        steps = min(CHEAP_WORK / model._work(size), model._default_draws / first)
        steps = max(steps, 1000, per_pass * np.clip(1e8 / model._tokens, 2, 10))
        stride = math.ceil(steps / model._default_draws - 0.5)
        warmup = math.ceil((steps / 4 if init is None else steps) / stride)
    if init is None:
        with one_blas_thread():
            init = _find_topics(model, streams.derive(key, 1), backend.dtype).ravel()
    dynamics = Langevin(h, sampler.temperature, positive=True)
    plan = Plan(dynamics, key, np.full(model.dim, 1e30, backend.dtype), batches)
    start = np.broadcast_to(init, (chains, model.dim))
    return Tuned(plan, replace(sampler, step_size=h), start, stride, warmup)


def _batches(model: LDA, minibatch: Minibatch | int | None, stated_step: bool) -> Batches | None:
    if minibatch is None:
        if stated_step:
            return None
        # Enough tokens to be worth a step's update of every weight.
        tokens = max(20_000, model.dim / 20)
        size = min(tokens * model.n_rows / model._tokens, model.n_rows * LARGEST_STEP / RENEWAL)
        minibatch = math.ceil(size)
    stated = minibatch if isinstance(minibatch, Minibatch) else Minibatch(minibatch)
    if stated.scheme == "weighted" or stated.control_variate:
        raise ValueError(
            "An LDA has no single mode to weight rows by or to expand about. Give a minibatch "
            "size, or a Minibatch with another scheme and no control variate."
        )
    return Batches(stated.size, stated.scheme, model.n_rows)


def _find_topics(model: LDA, key: int, dtype: type) -> Array:
    """Weights near a good mode, by stochastic EM.

    A fit from a random start tends to join two topics and split another, and a chain does not
    undo that. With topics to spare only splits are left, and those are easy to find and merge.
    """
    search = _Search(model, key, dtype)
    if model.topics > 1:
        search.scatter(math.ceil(STAGES[0][1] * model.topics))
        for steps, spare in STAGES:
            search.merge(math.ceil(spare * model.topics))
            search.improve(steps)
    search.settle(3 if model.topics > 1 else 1)
    return search.weights


class _Search:
    def __init__(self, model: LDA, key: int, dtype: type) -> None:
        self.model, self.dtype, self.random = model, dtype, np.random.default_rng(key)
        self.documents = np.flatnonzero(model._corpus.lengths)
        self.weights: Array = np.ones((model._corpus.width, 1), dtype)
        wanted = max(20_000, 2000 * model.topics) * len(self.documents) / model._tokens
        self.size = min(len(self.documents), max(math.ceil(wanted), 10 * model.topics))

    def scatter(self, topics: int) -> None:
        """Each topic starts as the common words, tilted toward one document."""
        corpus, rows = self.model._corpus, self._rows()
        batch = corpus.take(rows)
        common = np.bincount(batch.words, batch.counts, corpus.width) + 1.0
        seeds = corpus.take(np.resize(self.random.permutation(rows), topics))
        weights: Array = np.tile(common[:, None] / common.sum(), topics).astype(self.dtype)
        weights[seeds.words, seeds.owners()] += seeds.counts / seeds.lengths[seeds.owners()]
        self.weights = weights * self.dtype(self.model._tokens / topics / 2)

    def improve(self, steps: int) -> None:
        """Smoothing well above the prior keeps a rare word from clinging to its first topic."""
        rate = 1.0 if self.size == len(self.documents) else 0.7
        for _ in range(steps):
            counts = self._assign(self._rows())[1]
            counts *= rate * len(self.documents) / self.size
            counts += rate * max(SMOOTHING, self.model.word_prior)
            self.weights *= 1 - rate
            self.weights += counts

    def settle(self, passes: int) -> None:
        """Whole passes, which leave none of a batch's noise."""
        for _ in range(passes):
            self.weights = self._assign(self.documents)[1] + self.model.word_prior

    def merge(self, topics: int) -> None:
        """Join the pairs that are cheapest to lose: small, or alike in words or in documents."""
        by_document, counts = self._assign(self._rows())
        parts, sizes = [counts.T.copy(), by_document.T.copy()], by_document.sum(axis=0) + 1e-9
        roots = [np.sqrt(part / sizes[:, None]) for part in parts]
        overlaps = [root @ root.T for root in roots]
        alive = np.ones(len(sizes), bool)
        while alive.sum() > topics:
            loss = (1 - overlaps[0]) * (1 - overlaps[1]) / np.add.outer(1 / sizes, 1 / sizes)
            loss[~np.triu(np.outer(alive, alive), 1)] = np.inf
            kept, lost = np.unravel_index(loss.argmin(), loss.shape)
            sizes[kept] += sizes[lost]
            self.weights[:, kept] += self.weights[:, lost]
            alive[lost] = False
            for part, root, overlap in zip(parts, roots, overlaps, strict=True):
                part[kept] += part[lost]
                root[kept] = np.sqrt(part[kept] / sizes[kept])
                overlap[kept] = overlap[:, kept] = root @ root[kept]
        self.weights = np.ascontiguousarray(self.weights[:, alive])

    def _rows(self) -> Array:
        return np.sort(self.random.choice(self.documents, self.size, replace=False))

    def _assign(self, rows: Array) -> tuple[Array, Array]:
        """Expected tokens by document and topic, and by word and topic."""
        model, counts = self.model, np.zeros_like(self.weights)
        kernel = model._kernel(native.kernels(self.dtype), model._corpus, counts.shape[1])
        key = int(self.random.integers(2**63))
        # In pieces, to hear Ctrl-C.
        pieces = np.array_split(rows, math.ceil(model._work(len(rows)) / 3e8))
        return np.concatenate(
            [kernel.assign(self.weights, at, key, counts) for at in pieces]
        ), counts
