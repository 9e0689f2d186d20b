"""Chains on two Dask workers: their time, and whether kills change their draws."""

import logging
import os
import signal
import threading

import numpy as np
from distributed import Client, LocalCluster

import sgmc
from bench import flights
from bench.harness import ONE_THREAD, duration, print_table, timed

OPTIONS = {"draws": 10_000, "seed": 0, "check": False}


def main() -> None:
    os.environ.update(ONE_THREAD)
    model = sgmc.GLM(*flights.load(), prior=sgmc.Normal(0, flights.PRIOR_SD))
    seconds, local = timed(sgmc.sample, model, threads=2, **OPTIONS)
    rows = [["2 local threads", duration(seconds), ""]]
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )
    with cluster, Client(cluster) as client:
        for killed, name in enumerate(["2 Dask workers", "one killed", "both killed"]):
            client.wait_for_workers(2)
            client.run(lambda: sgmc.__version__)
            victims = list(client.run(os.getpid).values())[:killed]
            timer = threading.Timer(0.7 * seconds, kill, [victims])
            timer.start()
            took, trace = timed(sgmc.sample, model, threads=2, executor=client, **OPTIONS)
            assert not timer.is_alive(), "the run ended before the kill"
            rows.append([name, duration(took), str(np.array_equal(trace.draws, local.draws))])
    title = f"flights, untuned, 4 chains of {OPTIONS['draws']:,} draws"
    print_table(title, ["", "Whole call", "Same bits as local"], rows)


def kill(processes: list[int]) -> None:
    for process in processes:
        os.kill(process, signal.SIGKILL)


if __name__ == "__main__":
    main()
