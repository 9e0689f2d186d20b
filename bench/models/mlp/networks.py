"""Untuned networks: Fashion-MNIST, an unseen class, agreement with HMC, and the time of a step.

The images come from Debian's dataset-fashion-mnist package.
"""

import argparse
import gzip
import os
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import sgmc
from bench.harness import duration, in_new_process, on_one_core, print_table, timed

from . import contenders

Data = tuple[np.ndarray, np.ndarray]
CLASSES = ["top", "trouser", "jumper", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]


def images(folder: Path, part: str, rows: int | None = None) -> Data:
    def read(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    pixels = read("images-idx3", 16).reshape(-1, 784)[:rows]
    return pixels / np.float32(255), read("labels-idx1", 8)[:rows]


def sampled(X: np.ndarray, y: np.ndarray) -> sgmc.Trace:
    return sgmc.sample(sgmc.MLP(X, y, hidden=(100,)), draws=80, chains=1, seed=0)


def optimised(X: np.ndarray, y: np.ndarray) -> sgmc.Trace:
    """SGD with momentum 0.97 and weight decay, for 100 epochs. It keeps the ends of the last 80."""
    h, epoch = 5 * (0.1 / len(X)) ** 0.5, len(X) // 500
    model, sgd = sgmc.MLP(X, y, prior_scale=2), sgmc.SGHMC(h, 0.03 / h, temperature=0)
    return sgmc.sample(
        model, sgd, draws=80, warmup=20 * epoch, thin=epoch, chains=1, minibatch=500, seed=0
    )


def scores(p: np.ndarray, y: np.ndarray) -> list[str]:
    """Accuracy, negative log likelihood, and the calibration error over 15 bins of confidence."""
    right, confidence = p.argmax(axis=1) == y, p.max(axis=1)
    gaps = np.bincount((15 * confidence).astype(int).clip(0, 14), right - confidence)
    figures = right.mean(), -np.log(p[np.arange(len(y)), y]).mean(), abs(gaps).sum() / len(y)
    return [f"{figure:.4f}" for figure in figures]


def accuracy(train: Data, test: Data) -> None:
    seconds, trace = timed(sampled, *train)
    predicting, p = timed(trace.predict, test[0])
    rows = [["Posterior, untuned", *scores(p, test[1]), duration(seconds + predicting)]]
    print(trace.summary(), flush=True)
    seconds, trace = timed(optimised, *train)
    each = trace.predict(test[0], per_draw=True)
    rows.append(["Optimised network", *scores(each[-1], test[1]), duration(seconds)])
    rows.append(["Its iterates, averaged", *scores(each.mean(axis=0), test[1]), duration(seconds)])
    header = ["", "Accuracy", "Negative log likelihood", "Calibration error", "Time"]
    print_table(f"Fashion-MNIST, {len(train[0]):,} rows", header, rows)


def unseen(train: Data, test: Data, left_out: list[int]) -> None:
    rows = []
    for label in left_out:
        X, y = (part[:10_000][train[1][:10_000] != label] for part in train)
        p = optimised(X, y).predict(test[0], per_draw=True)[-1]
        new, row = test[1] == label, [CLASSES[label]]
        for entropy in sampled(X, y).entropy(test[0]), -(p * np.log(p + 1e-300)).sum(axis=1):
            row += [f"{entropy[~new].mean():.2f}, {entropy[new].mean():.2f}"]
            row += [f"{roc_auc_score(new, entropy):.3f}"]
        rows.append(row)
    header = ["Left out", "Entropy: seen, unseen", "AUROC", "Optimised: entropy", "AUROC"]
    print_table("A class left out of the first 10,000 rows", header, rows)


def against_hmc() -> None:
    rng = np.random.default_rng(0)
    x, grid, rows = rng.uniform(-2, 2, 30), np.linspace(-4, 4, 17), []
    y = np.sin(x) + 0.3 * rng.normal(size=30)
    for activation in "relu", "tanh":
        model = sgmc.MLP(x, y, hidden=3, activation=activation)
        exact, ours = (
            sgmc.sample(model, sampler, draws=4000, seed=0).predict(grid, per_draw=True)
            for sampler in (sgmc.HMC(0.01, 100), None)
        )
        gap, ratio = abs(ours.mean(0) - exact.mean(0)) / exact.std(0), ours.std(0) / exact.std(0)
        rows.append([activation, f"{gap.max():.3f}", f"{ratio.min():.3f} to {ratio.max():.3f}"])
    header = ["Activation", "Worst error of a mean, in sds", "Ratio of sds"]
    print_table("A 1-3-1 network's predictions from -4 to 4, against exact HMC", header, rows)


def step_times(folder: Path, rows: int | None, steps: int) -> dict[int, dict[str, float]]:
    X, y = images(folder, "train", rows)
    return {batch: contenders.measure(X, y, batch, steps, 3) for batch in (128, 500)}


def speed(*arguments: object) -> None:
    # All the cores come first, since on_one_core confines this process for good.
    results = {os.cpu_count(): in_new_process(step_times, *arguments)}
    results[1] = on_one_core(step_times, *arguments)
    rows = []
    for cores, by_batch in results.items():
        for batch, times in by_batch.items():
            ours, *peers, bare = times.values()
            cells = [
                *map(duration, times.values()),
                f"{min(peers) / ours:.2f}x",
                f"{ours / bare:.2f}",
            ]
            rows.append([str(cores), str(batch), *cells])
    header = ["Cores", "Batch", *contenders.CONTENDERS, "Against fastest peer", "Over products"]
    print_table("One SGHMC step of a 784-100-10 network, in float32", header, rows)


def main() -> None:
    parts = ["accuracy", "unseen", "hmc", "speed"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--folder", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--rows", type=int, help="shrinks the training set")
    parser.add_argument("--left-out", type=int, nargs="+", default=[5, 6, 8], help="classes")
    parser.add_argument("--steps", type=int, default=300, help="in one timed run")
    options = parser.parse_args()

    if {"accuracy", "unseen"} & set(options.parts):
        train, test = images(options.folder, "train", options.rows), images(options.folder, "t10k")
    if "accuracy" in options.parts:
        accuracy(train, test)
    if "unseen" in options.parts:
        unseen(train, test, options.left_out)
    if "hmc" in options.parts:
        against_hmc()
    if "speed" in options.parts:
        speed(options.folder, options.rows, options.steps)


if __name__ == "__main__":
    main()
