"""SGD, SGLD and SGHMC on a small logistic regression, with batches of sqrt(N) rows.

All of them classify equally well. Only the spread, set against exact HMC, shows which sample.
"""

import math
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import sgmc

ROWS, DRAWS = 1000, 4000
rng = np.random.default_rng(0)


def make_data(rows: int) -> tuple[np.ndarray, np.ndarray]:
    X = np.c_[np.ones(rows), rng.multivariate_normal([0, 0], [[1, 0.2], [0.2, 1]], rows)]
    return X, rng.logistic(size=rows) < X @ [2, 3, 1]


X, y = make_data(ROWS)
X_test, y_test = make_data(2000)
# This prior is far too narrow for these slopes, and sgmc says so.
model = sgmc.GLM(X, y, prior=sgmc.Normal(0, math.sqrt(0.1)))
exact = sgmc.sample(model, draws=DRAWS, chains=1, seed=0)

samplers = {
    "SGD": sgmc.SGLD(step_size=1e-4, temperature=0),
    "SGLD": sgmc.SGLD(step_size=1e-4),
    "SGHMC": sgmc.SGHMC(step_size=2e-3, friction=30.0),
    "SGLD, step 0.01": sgmc.SGLD(step_size=0.01),
}
batches = sgmc.Minibatch(math.isqrt(ROWS), "subset")
options = {"minibatch": batches, "chains": 1, "init": 0, "seed": 0, "check": False}

print(f"{'':18}{'accuracy':>9}{'means':^27}{'sds / exact sds':^24}")
figure, axes = plt.subplots(4, 4, figsize=(13, 9), width_ratios=[2, 1, 1, 1], layout="constrained")
for (path_axis, *histogram_axes), (name, sampler) in zip(axes, samplers.items(), strict=True):
    path = sgmc.sample(model, sampler, draws=2000, warmup=0, **options)
    trace = sgmc.sample(model, sampler, draws=DRAWS, warmup=2000, thin=100, **options)
    accuracy = np.mean((trace.predict(X_test) > 0.5) == y_test)
    columns = [*trace.mean(), *trace.sd() / exact.sd()]
    print(f"{name:18}{accuracy:9.3f}", *(f"{value:7.2f}" for value in columns))

    path_axis.plot(path.draws[0], linewidth=0.7)
    path_axis.set_title(f"{name}: test accuracy {accuracy:.3f}", loc="left")
    for j, axis in enumerate(histogram_axes):
        bins = exact.mean()[j] + exact.sd()[j] * np.linspace(-10, 10, 81)
        ours, truth = (np.histogram(t.draws[..., j], bins)[0] / DRAWS for t in (trace, exact))
        axis.stairs(ours, bins, fill=True, color=f"C{j}", alpha=0.7)
        outline = axis.stairs(truth, bins, color="black")
        axis.set_yticks([])

# The last run looks healthy by R-hat. The bias check, which sample() runs by default, objects.
print(f"\nWith a step of 0.01, R-hat is {trace.summary()['r_hat'].max():.3f}. With the checks on:")
sgmc.sample(model, sampler, minibatch=batches, seed=0)

for axis, label in zip(axes[-1], ["step", "intercept", "first slope", "second slope"], strict=True):
    axis.set_xlabel(label)
figure.legend([outline], ["exact HMC"], loc="outside upper right", frameon=False)
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/toy_logistic.png", dpi=110)
print("\nSaved figures/toy_logistic.png")
