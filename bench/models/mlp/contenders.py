"""One SGHMC step on a ReLU classifier, in sgmc, BlackJAX and PyTorch, all in float32.

Each contender maps (X, y, hidden, batch) to a function that takes a number of steps and returns
the weights. All draw their rows, gather them, and draw a normal for each weight. sgmc also
standardises the rows, learns a scale for each layer, preconditions, and watches for divergence, as
it does when nothing is tuned; the peers are spared that.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from bench.harness import timed

TakeSteps = Callable[[int], np.ndarray]
STEP_SIZE, FRICTION = 2e-4, 50.0


def first_weights(X: np.ndarray, y: np.ndarray, hidden: int) -> list[np.ndarray]:
    rng, weights = np.random.default_rng(0), []
    for fan_in, fan_out in pairwise((X.shape[1], hidden, y.max() + 1)):
        weights += [rng.normal(0, fan_in**-0.5, (fan_in, fan_out)), np.zeros(fan_out)]
    return [w.astype(np.float32) for w in weights]


def with_sgmc(X: np.ndarray, y: np.ndarray, hidden: int, batch: int) -> TakeSteps:
    import sgmc

    model = sgmc.MLP(X, y, hidden)
    sampler = sgmc.SGHMC(STEP_SIZE, FRICTION, mass=1.0, integrator="euler")
    options = {"draws": 1, "warmup": 0, "chains": 1, "seed": 0, "check": False}
    return lambda steps: sgmc.sample(model, sampler, thin=steps, minibatch=batch, **options).draws


def with_blackjax(X: np.ndarray, y: np.ndarray, hidden: int, batch: int) -> TakeSteps:
    import jax
    import jax.numpy as jnp
    from blackjax.sgmcmc import diffusions

    def log_density(weights: list[jax.Array], rows: jax.Array, labels: jax.Array) -> jax.Array:
        w1, b1, w2, b2 = weights
        log_p = jax.nn.log_softmax(jax.nn.relu(rows @ w1 + b1) @ w2 + b2)
        likelihood = jnp.take_along_axis(log_p, labels[:, None], 1).sum() * len(X) / batch
        return likelihood - sum((w * w).sum() for w in weights) / 2

    State = tuple[list[jax.Array], list[jax.Array]]  # weights and momenta
    # blackjax.sghmc holds one batch for a whole trajectory. Its integrator takes a fresh one.
    integrator = diffusions.sghmc(FRICTION, 0.0)

    @jax.jit
    def chain(weights: list[jax.Array], X: jax.Array, y: jax.Array, steps: int) -> jax.Array:
        def step(number: int, state: State) -> State:
            for_rows, for_noise = jax.random.split(jax.random.fold_in(jax.random.key(0), number))
            rows = jax.random.randint(for_rows, (batch,), 0, len(X))
            gradient = jax.grad(log_density)(state[0], X[rows], y[rows])
            return integrator(for_noise, *state, gradient, STEP_SIZE)

        return jax.lax.fori_loop(0, steps, step, (weights, [0 * w for w in weights]))[0][0]

    arguments = jax.tree.map(jnp.asarray, (first_weights(X, y, hidden), X, y.astype(np.int32)))
    return lambda steps: np.asarray(chain(*arguments, steps))


def with_pytorch(X: np.ndarray, y: np.ndarray, hidden: int, batch: int) -> TakeSteps:
    import torch

    data, labels = torch.from_numpy(X), torch.from_numpy(y.astype(np.int64))
    h, spread = STEP_SIZE, (2 * FRICTION * STEP_SIZE) ** 0.5

    def run(steps: int) -> np.ndarray:
        weights = [torch.from_numpy(w.copy()).requires_grad_() for w in first]
        momenta, noises = ([torch.zeros_like(w) for w in weights] for _ in range(2))
        w1, b1, w2, b2 = weights
        for rows in torch.randint(len(X), (steps, batch)):
            logits = torch.addmm(b2, torch.addmm(b1, data.index_select(0, rows), w1).relu_(), w2)
            loss = torch.nn.functional.cross_entropy(logits, labels[rows])
            gradients = torch.autograd.grad(loss, weights)
            with torch.no_grad():
                for w, p, g, z in zip(weights, momenta, gradients, noises, strict=True):
                    p.mul_(1 - h * FRICTION).add_(g, alpha=-h * len(X)).add_(w, alpha=-h)
                    w.add_(p.add_(z.normal_(), alpha=spread), alpha=h)
        return w1.detach().numpy()

    first = first_weights(X, y, hidden)
    return run


def bare_products(X: np.ndarray, y: np.ndarray, hidden: int, batch: int) -> TakeSteps:
    """The five matrix products of a step in NumPy's BLAS, on one batch that stays in cache."""
    w1, _, w2, _ = first_weights(X, y, hidden)
    rows = X[:batch].copy()
    units, out, back = rows @ w1, rows @ w1 @ w2, rows @ w1
    g1, g2 = np.empty_like(w1), np.empty_like(w2)

    def run(steps: int) -> np.ndarray:
        for _ in range(steps):
            np.matmul(np.matmul(rows, w1, units), w2, out)
            np.matmul(units.T, out, g2)
            np.matmul(rows.T, np.matmul(out, w2.T, back), g1)
        return g1

    return run


CONTENDERS = {
    "sgmc": with_sgmc,
    "BlackJAX": with_blackjax,
    "PyTorch": with_pytorch,
    "Bare products": bare_products,
}


def measure(X: np.ndarray, y: np.ndarray, batch: int, steps: int, repeats: int) -> dict[str, float]:
    """The best time of a step for each contender. They take turns, to share any slow spell."""
    runs = {name: build(X, y, 100, batch) for name, build in CONTENDERS.items()}
    best = dict.fromkeys(runs, np.inf)
    for _ in range(repeats):
        for name, run in runs.items():
            run(10)  # compiles, and outlasts the spinning threads of the contender before
            elapsed, weights = timed(run, steps)
            if not np.isfinite(weights).all():
                raise RuntimeError(f"{name} diverged.")
            best[name] = min(best[name], elapsed / steps)
    return best
