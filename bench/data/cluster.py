"""The flights regression with half of its rows on each of two Dask workers, and nothing tuned.

PYTHONPATH=tests python -m bench.data.cluster
"""

from distributed import Client, LocalCluster
from two_workers import bytes_sent, halves

import sgmc
from bench import flights
from bench.harness import duration, print_table, timed


def fit(X, y):
    return sgmc.sample(sgmc.GLM(X, y, prior=sgmc.Normal(0, flights.PRIOR_SD)), seed=0)


def row(name, seconds, trace, sent):
    found = flights.accuracy(trace.mean(), trace.sd())
    sds = f"{found.lowest_sd:.3f} to {found.highest_sd:.3f}"
    return [name, f"{found.mean_error:.3f}", sds, f"{sent / 1e6:.0f} MB", duration(seconds)]


def main():
    X, y = flights.load()
    rows = [row("In memory", *timed(fit, X, y), 0)]
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, **loopback) as pair,
        Client(pair) as client,
    ):
        seconds, trace = timed(fit, halves(client, X), halves(client, y))
        rows.append(row("Two workers", seconds, trace, bytes_sent(client)))
    header = ["Data", "Worst mean, in sds", "sds over the true ones", "Sent by workers", "Time"]
    print_table(f"flights, {len(X):,} x {X.shape[1]}, {X.nbytes / 1e6:.0f} MB", header, rows)


if __name__ == "__main__":
    main()
