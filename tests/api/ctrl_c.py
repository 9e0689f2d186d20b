"""Sends itself a real SIGINT in each phase of a run, and asserts what is left. Run as a script.

The signal comes at a counted call of sgmc's own functions, so that nothing depends on the clock.
"""

import inspect
import os
import signal
import sys
import tempfile
import threading
import warnings
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import threadpoolctl
from model_cases import logistic
from support import regression

import sgmc
from sgmc._core.progress import Progress

PACKAGE = str(Path(sgmc.__file__).parent)
AFTER_THE_DRAWS = ("saving the draws", "checking")
SGLD = {"sampler": sgmc.SGLD(1e-3), "minibatch": sgmc.Minibatch(50, "weighted", 1)}
CASES = {
    "regression": lambda: (sgmc.GLM(*regression("poisson", 60_000, 6), "poisson"), {}),
    "model": lambda: (logistic(data=regression("logistic", 2000)), SGLD),
    "network": lambda: (sgmc.MLP(*regression("softmax", 30), hidden=(4,)), {}),
    "topics": lambda: (sgmc.LDA(np.random.default_rng(0).poisson(1, (20, 12)), 2), {}),
}
PHASES = {
    "regression": {"finding the mode", "tuning"},
    "model": {"checking the model", "finding the mode", "preparing the minibatches"},
    "network": {"training"},
    "topics": {"finding the topics", "tuning"},
}
RUNS = [("regression", 1), ("regression", 3), ("model", 1), ("network", 2), ("topics", 2)]


@contextmanager
def watched(phase=None, calls=0):
    """Yields the phases begun. Ctrl-C comes so many calls into `phase`, or else as it ends."""
    phases, show, left = [], Progress.show, calls

    def press():
        nonlocal phase
        phase = None
        sys.setprofile(None)
        os.kill(os.getpid(), signal.SIGINT)

    def count(frame, event, _):
        nonlocal left
        code = frame.f_code
        # An exception in a generator that is being discarded would be ignored.
        is_plain = not code.co_flags & inspect.CO_GENERATOR
        if event == "call" and is_plain and code.co_filename.startswith(PACKAGE):
            left -= 1
            if not left:
                press()

    def spy(self, name, *count_and_total):
        if phases[-1:] != [name]:
            if phases[-1:] == [phase]:
                press()
            phases.append(name)
            if name == phase:
                sys.setprofile(count)
        show(self, name, *count_and_total)

    with mock.patch.object(Progress, "show", spy):
        yield phases
    sys.setprofile(None)


def check(case, threads, folder):
    target, options = CASES[case]()
    options = options | {"draws": 30, "seed": 0, "threads": threads, "progress": True}
    with watched() as phases:
        whole = sgmc.sample(target, store=folder / "whole", **options)
    blas = threadpoolctl.threadpool_info()
    for phase in dict.fromkeys(phases):
        for calls in (3, 20):
            store = folder / f"{phase}-{calls}"
            with watched(phase, calls) as begun:
                try:
                    trace = sgmc.sample(target, store=store, **options)
                except KeyboardInterrupt:
                    trace = None
            where = f"{case} on {threads} threads, {calls} calls into {phase}"
            assert set(begun[begun.index(phase) :]) <= {phase, "saving the draws"}, where
            assert threading.enumerate() == [threading.main_thread()], where
            assert threadpoolctl.threadpool_info() == blas, where
            made = sgmc.load(store).draws
            assert np.array_equal(made, whole.draws[:, : made.shape[1]]), where
            assert made.shape[1] == 30 or phase not in AFTER_THE_DRAWS, where
            if made.shape[1]:
                assert np.array_equal(trace.draws, made), where
                assert "unchecked" in trace.warnings[-1], where
        resumed = sgmc.resume(store, target)
        assert np.array_equal(resumed.draws, whole.draws), where
        assert resumed.warnings == whole.warnings, where
    assert PHASES[case] | {"sampling", *AFTER_THE_DRAWS} <= set(phases), (case, phases)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    warnings.simplefilter("ignore", sgmc.SamplingWarning)
    for case, threads in RUNS:
        with tempfile.TemporaryDirectory() as folder, threadpoolctl.threadpool_limits(2):
            check(case, threads, Path(folder))
