"""A Bayesian network can say "I don't know": between its rows, and about a digit it never saw.

The digits come with scikit-learn.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

import sgmc

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")

# A curve, seen in two stretches.
rng = np.random.default_rng(0)
x = np.r_[rng.uniform(-3, -1, 25), rng.uniform(1, 3, 25)]
y = np.sin(1.5 * x) + 0.2 * rng.normal(size=50)
trace = sgmc.sample(sgmc.MLP(x, y, hidden=(20,), activation="tanh"), draws=150, seed=0)

grid = np.linspace(-6, 6, 121)
mean, lower, upper = trace.predict(grid, interval=0.9)
for place, at in {"among the rows": 2, "in the gap": 0, "far outside": 6}.items():
    print(f"Width of the 90% interval {place}  {np.interp(at, grid, upper - lower):.2f}")
left.fill_between(grid, lower, upper, alpha=0.3, label="90% interval of the mean")
left.plot(grid, mean, label="posterior mean")
left.plot(x, y, "k.", label="data")
left.set(xlabel="x", ylabel="y", title="The interval widens away from the data")

# Digits, with no 4 among the training rows.
pixels, digits = load_digits(return_X_y=True)
test = np.arange(len(digits)) % 3 == 0
train, new = ~test & (digits != 4), digits[test] == 4
model = sgmc.MLP(pixels[train], digits[train], hidden=(50,))
trace = sgmc.sample(model, draws=80, chains=1, seed=0)
print(f"\n{trace.summary()}\n")

# The same network by SGD with momentum, for comparison.
fixed = sgmc.MLP(pixels[train], digits[train], hidden=(50,), prior_scale=2)
sgd = sgmc.SGHMC(step_size=0.05, friction=1.0, temperature=0)
optimum = sgmc.sample(fixed, sgd, draws=1, warmup=1000, chains=1, minibatch=100, seed=0)

print(f"{'':12}{'accuracy':>9}{'entropy, seen':>15}{'entropy, 4s':>13}{'AUROC':>7}")
for name, fit in {"Posterior": trace, "Optimised": optimum}.items():
    guess = np.take(model.classes, fit.predict(pixels[test]).argmax(axis=1))
    entropy = fit.entropy(pixels[test])
    print(
        f"{name:12}{(guess == digits[test])[~new].mean():9.3f}{entropy[~new].mean():15.2f}"
        f"{entropy[new].mean():13.2f}{roc_auc_score(new, entropy):7.3f}"
    )

entropy, edges = trace.entropy(pixels[test]), np.linspace(0, np.log(9), 23)
for label, rows in {"digits seen in training": ~new, "4s, never seen": new}.items():
    right.hist(entropy[rows], edges, density=True, alpha=0.6, label=label)
right.set(xlabel="entropy of the prediction, in nats", ylabel="density")
right.set(title="An unseen class gets unsure predictions")
for axis in left, right:
    axis.legend(frameon=False)
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/network.png", dpi=120)
print("\nSaved figures/network.png")
