"""Noisy gradients break HMC, and friction mends it (Chen, Fox and Guestrin, 2014).

The density is exp(-U) with U = x^4 - 2 x^2. A noisy gradient has normal noise of sd 2 added.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import sgmc

DRAWS = 80_000
exact, noisy = sgmc.DoubleWell(), sgmc.DoubleWell(gradient_noise=2.0)
sghmc = sgmc.SGHMC(step_size=0.1, friction=3.0, n_steps=50, noise_variance=4.0, integrator="euler")

# Each gets 50 gradients a draw. One is wrong on purpose, so the checks are off.
options = {"draws": DRAWS, "chains": 1, "seed": 0, "check": False}
traces = {
    "HMC": sgmc.sample(exact, sgmc.HMC(step_size=0.1, n_steps=50), **options),
    "Noisy HMC, no friction": sgmc.sample(
        noisy, sgmc.HMC(step_size=0.1, n_steps=50, metropolis=False), **options
    ),
    "SGLD": sgmc.sample(noisy, sgmc.SGLD(step_size=0.01), thin=50, **options),
    "SGHMC": sgmc.sample(noisy, sghmc, **options),
}

# The truth, by the midpoint rule with 100 points in each bin of width 0.1.
edges = np.linspace(-3, 3, 61)
grid = np.arange(-3, 3, 0.001) + 0.0005
mass = np.exp(2 * grid**2 - grid**4)
mass /= mass.sum()
true_shares = mass.reshape(-1, 100).sum(axis=1)

print(f"{'':24}{'E x^2':>8}{'E x^4':>8}{'P(|x|<0.5)':>12}{'total variation':>17}")
print(f"{'Truth':24}{mass @ grid**2:8.3f}{mass @ grid**4:8.3f}{mass @ (abs(grid) < 0.5):12.3f}")
figure, axes = plt.subplots(2, 2, figsize=(9, 6), sharex=True, sharey=True, layout="constrained")
for axis, (name, trace) in zip(axes.flat, traces.items(), strict=True):
    x = trace["x"].ravel()
    shares = np.histogram(x, edges)[0] / DRAWS
    distance = abs(shares - true_shares).sum() / 2
    print(
        f"{name:24}{np.mean(x**2):8.3f}{np.mean(x**4):8.3f}{np.mean(abs(x) < 0.5):12.3f}"
        f"{distance:17.3f}"
    )
    axis.stairs(shares / 0.1, edges, fill=True, alpha=0.6, label="draws")
    axis.plot(grid, mass / 0.001, color="black", label="true density")
    axis.set(title=f"{name}: total variation {distance:.3f}", xlim=(-2.3, 2.3))
    axis.set(xlabel="x", ylabel="density")
    axis.label_outer()

print(f"\nShare of proposals that HMC accepted: {traces['HMC'].stats['acceptance'][0]:.3f}")
try:
    sgmc.sample(noisy, sgmc.SGLD(step_size=0.1), **options)
except sgmc.DivergenceError as error:
    print(f"\nSGLD cannot take the step of 0.1 that the others use. DivergenceError: {error}")

figure.legend(*axis.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/double_well.png", dpi=120)
print("\nSaved figures/double_well.png")
