"""A raw table in, a checked posterior out, with nothing scaled and nothing tuned."""

import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import sgmc

ROWS = 300_000
TRUTH = {
    "Intercept": -2.0,
    "age": -0.02,
    "income": -1.5e-5,
    "balance": 1.2e-3,
    "region[T.North]": 0.3,
    "region[T.Offshore]": 0.9,
    "region[T.South]": -0.4,
}


def make_loans(rng: np.random.Generator) -> pd.DataFrame:
    """Columns whose scales differ a thousandfold, and a category of one row in a thousand."""
    regions = {"East": 0.4, "North": 0.35, "South": 0.249, "Offshore": 0.001}
    loans = pd.DataFrame(
        {
            "age": rng.integers(18, 80, ROWS),
            "income": rng.lognormal(10.7, 0.5, ROWS).round(),
            "balance": rng.gamma(2, 600, ROWS).round(2),
            "region": rng.choice(list(regions), ROWS, p=list(regions.values())),
        }
    )
    logit = TRUTH["Intercept"] + sum(TRUTH[c] * loans[c] for c in ("age", "income", "balance"))
    logit += loans["region"].map({r: TRUTH.get(f"region[T.{r}]", 0.0) for r in regions})
    return loans.assign(default=np.where(rng.logistic(size=ROWS) < logit, "Yes", "No"))


loans = make_loans(np.random.default_rng(0))
print(loans.head(), "\n")

started = time.perf_counter()
model = sgmc.GLM.from_formula("default ~ age + income + balance + region", loans)
trace = sgmc.sample(model, seed=0)
seconds = time.perf_counter() - started

print(trace.summary())
print(f"\nFrom the table to checked draws in {seconds:.2f} s.\n")

print(f"{'':20}{'truth':>12}{'estimate':>12}{'gap in sds':>12}")
for name, mean, sd in zip(trace.names, trace.mean(), trace.sd(), strict=True):
    print(f"{name:20}{TRUTH[name]:12.4g}{mean:12.4g}{(mean - TRUTH[name]) / sd:12.2f}")

applicants = pd.DataFrame(
    {"age": 30, "income": 40_000, "balance": 2_000, "region": ["East", "Offshore"]}
)
print("\nChance of default at age 30, with an income of 40,000 and a balance of 2,000:")
predictions = trace.predict(applicants, interval=0.9)
for region, mean, low, high in zip(applicants["region"], *predictions, strict=True):
    print(f"{region:10}{mean:.3f}, with a 90% interval of {low:.3f} to {high:.3f}")

figure = trace.plot_marginals()
for axis, name in zip(figure.axes, trace.names, strict=True):
    truth_line = axis.axvline(TRUTH[name], color="black", linestyle="--")
figure.legend([truth_line], ["true value"], loc="lower right", frameon=False, borderaxespad=6)
figure.suptitle(f"The posterior from {ROWS:,} generated loans")
Path("figures").mkdir(exist_ok=True)
plt.savefig("figures/demo.png", dpi=120)
print("\nSaved figures/demo.png")
