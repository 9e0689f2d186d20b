"""Seeded runs of every sampler, kind of target and backend, tuned and stated.

A case takes an empty folder. A refusal is a result too, since its message is compared.
"""

import pickle
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from seeded_targets import OTHERS, TARGETS, WITH_ROWS, WITHOUT_ROWS, counts, frame, table

import sgmc

H = 1e-3
STATED = {
    "sgld": sgmc.SGLD(H),
    "decay": sgmc.SGLD(sgmc.PolynomialDecay(H, 10, 0.55), preconditioner=sgmc.RMSprop()),
    "cyclical": sgmc.SGHMC(sgmc.Cyclical(5 * H, 20), 5.0),
    "euler": sgmc.SGHMC(5 * H, 5.0, 3, 2.0, 0.1, "euler"),
    "ubu": sgmc.SGHMC(5 * H, 5.0, integrator="ubu", temperature=0.5),
    "sgnht": sgmc.SGNHT(5 * H, 2.0),
    "hmc": sgmc.HMC(0.02, 4),
    "leapfrog": sgmc.HMC(0.01, 4, 2.0, metropolis=False),
    "mala": sgmc.MALA(H),
    "amagold": sgmc.AMAGOLD(5 * H, 1.0, 4),
    "exchange": sgmc.ReplicaExchange(sgmc.HMC(0.02, 3), [1, 2, 4], swap_every=2),
}
TUNED = {
    "auto": None,
    "SGLD": sgmc.SGLD(),
    "SGHMC": sgmc.SGHMC(),
    "UBU": sgmc.SGHMC(integrator="ubu"),
    "EULER": sgmc.SGHMC(n_steps=3, integrator="euler", mass=2.0),
    "FRICTION": sgmc.SGHMC(5 * H),
    "RMSPROP": sgmc.SGLD(preconditioner=sgmc.RMSprop()),
    "SGNHT": sgmc.SGNHT(),
    "SGFS": sgmc.SGFS(),
    "DIAGONAL": sgmc.SGFS(0.01, diagonal=True),
    "HMC": sgmc.HMC(),
    "STEPS": sgmc.HMC(0.02),
    "LEAPFROG": sgmc.HMC(metropolis=False),
    "MALA": sgmc.MALA(),
    "AMAGOLD": sgmc.AMAGOLD(),
    "SUBSAMPLED": sgmc.SubsampledMH(),
    "SUBSAMPLED_STEP": sgmc.SubsampledMH(0.5),
    "EXCHANGE": sgmc.ReplicaExchange(),
}
SAMPLERS = STATED | TUNED
ON_ALL_ROWS = {"auto", "hmc", "mala", "exchange", "HMC", "STEPS", "MALA", "EXCHANGE"}
ON_ALL_ROWS |= {"SUBSAMPLED", "SUBSAMPLED_STEP"}
CASES = {}


def attempt(call):
    try:
        return call()
    except (ValueError, TypeError, AttributeError) as error:
        return f"{type(error).__name__}: {error}"


def run(target, sampler, folder=None, **options):
    model = TARGETS[target]()
    if model.n_rows and sampler not in ON_ALL_ROWS:
        options.setdefault("minibatch", 50)
    options = {"draws": 40, "chains": 2, "seed": 7, "threads": 1} | options
    return sgmc.sample(model, SAMPLERS[sampler], **options)


def on_emulator(target, sampler, folder, **options):
    sys.path.append(str(next(Path(sgmc.__file__).parents[1].glob("tests/**/emulator")).parent))
    from emulator import Compiler, Emulator

    kernels = Path(tempfile.gettempdir(), "sgmc-emulated-kernels")
    kernels.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        Emulator(Compiler(kernels)).install(patch)
        return run(target, sampler, backend="cuda", draws=10, check=False, **options)


def new_rows(target):
    if target == "formula":
        return frame()[:5], None
    if target in ("classifier", "regressor"):
        return table()[0][:5, 1:], table("softmax")[1][:5]
    return table()[0][:5], table()[1][:5]


def results(trace, target):
    new, y = new_rows(target)
    calls = [
        trace.summary,
        trace.mean,
        trace.sd,
        trace.check_bias,
        trace.sampling_threshold,
        lambda: trace.stein_discrepancy(20),
        lambda: trace[:1, ::2],
        lambda: trace.predict(new, interval=0.9),
        lambda: trace.predict(new, kind="linear", per_draw=True),
        lambda: trace.predict(new, kind="response", seed=1),
        lambda: trace.entropy(new),
        lambda: trace.log_predictive_density(new, y),
        lambda: trace.topics(),
        lambda: trace.top_words(3),
        lambda: trace.perplexity(counts()[:9], seed=1),
    ]
    return [trace, *map(attempt, calls)]


def exported(trace):
    tree = trace.to_arviz(log_likelihood=True)
    return {node.path: {k: v.values for k, v in node.data_vars.items()} for node in tree.subtree}


def used(target, sampler, folder):
    trace, model = run(target, sampler), TARGETS[target]()
    point = trace.draws[0, -1]
    return {
        "target": [
            model,
            *(attempt(partial(f, point)) for f in (model.log_density, model.gradient)),
        ],
        "trace": results(trace, target),
        "arviz": attempt(lambda: exported(trace)),
        "unpickled": results(pickle.loads(pickle.dumps(trace)), target),
        "laplace": attempt(lambda: [(fit := sgmc.laplace(model)).mode, fit.cov, fit]),
    }


def stored(target, sampler, folder):
    first = run(target, sampler, store=folder / "run")
    bare = results(sgmc.load(folder / "run"), target)
    longer = sgmc.resume(folder / "run", TARGETS[target](), draws=10)
    stranger = attempt(lambda: sgmc.load(folder / "run", TARGETS["probit"]()))
    return [first, bare, longer, stranger]


def chain(target, sampler, folder):
    chain = sgmc.Chain(TARGETS[target](), SAMPLERS[sampler], chains=2, seed=7, threads=1)
    first = chain.advance(3)
    chain.position = first[:, 0]
    return [first, chain.sample(30), chain.position, chain.settings]


def averaged(target, sampler, folder):
    options = {"draws": 40, "chains": 2, "seed": 7, "threads": 1}
    new, _ = new_rows(target)
    return sgmc.average_predictions(TARGETS[target](), new, SAMPLERS[sampler], **options)


def stepped(sampler, folder):
    stepper, x = sgmc.Stepper(SAMPLERS[sampler], seed=7), np.ones((3, 5))
    for _ in range(9):
        stepper.step(x, -x)
    return x


def add(label, function, targets, samplers, **options):
    for target in targets:
        for sampler in samplers:
            CASES[f"{label} {target} {sampler}"] = partial(function, target, sampler, **options)


add("cpu", run, WITHOUT_ROWS | WITH_ROWS, STATED)
add("cpu", run, ["well", "normal", "mixture", "logistic", "student_t", "sympy_model"], TUNED)
add("cpu", run, WITHOUT_ROWS | WITH_ROWS, ["auto", "SGHMC"])
add("cpu", run, OTHERS, ["auto", "sgld"])
add("cpu", run, ["classifier", "lda"], ["SGLD", "SGHMC", "HMC", "cyclical", "SGNHT", "EXCHANGE"])
add("cpu", run, ["probit", "sparse", "long_logistic", "chunked"], ["SUBSAMPLED"])
add("float32", run, ["well", "logistic", "softmax"], ["auto", "sgld", "ubu"], dtype="float32")
add("init", run, ["student_t"], ["auto", "SGHMC", "sgld"], init=[3.0, 3.0, 3.0, 2.0])
add("init", run, ["logistic"], ["auto", "SUBSAMPLED", "SGFS"], init=[1.0, 1.0, 1.0])
add("many", run, ["normal", "logistic"], ["auto", "SGLD"], chains=20, thin=2, warmup=3)
add("diverges", run, ["well"], ["sgld"], init=[100.0])
add("refused", run, ["logistic"], ["HMC", "MALA", "SUBSAMPLED"], minibatch=10)
add("refused", run, ["logistic"], ["AMAGOLD", "SGFS"], minibatch=sgmc.Minibatch(10))
for scheme, order, every in ("subset", 1, None), ("weighted", 2, None), ("shuffle", 1, 5):
    batches = sgmc.Minibatch(20, scheme, order, every)
    add(scheme, run, ["poisson", "gaussian", "model"], ["sgld", "SGHMC"], minibatch=batches)
add("numpy", run, ["noisy_well", "logistic"], STATED, backend="numpy")
add("numpy", run, WITHOUT_ROWS | WITH_ROWS, ["sgld", "hmc"], backend="numpy")
add("numpy", run, ["logistic"], ["auto", "SGHMC", "SUBSAMPLED"], backend="numpy")
add("numpy", run, ["regressor", "lda"], ["sgld"], backend="numpy")
add("cuda", on_emulator, ["noisy_well", "logistic"], ["sgld", "euler", "sgnht", "hmc", "exchange"])
ON_DEVICE = ["normal", "mixture", "target", "softmax", "gaussian", "sparse", "model", "regressor"]
add("cuda", on_emulator, [*ON_DEVICE, "sympy_model", "cuda_source", "lda"], ["sgld"])
add("cuda", on_emulator, ["logistic"], ["SUBSAMPLED"])
KINDS = ["normal", "bounded", "logistic", "negative_binomial", "softmax", "formula", "named_model"]
KINDS += ["classifier", "regressor", "lda"]
add("used", used, KINDS, ["auto", "sgld"])
add("stored", stored, KINDS, ["auto"])
add("stored", stored, ["logistic"], ["decay", "exchange", "SUBSAMPLED", "SGFS", "SGNHT", "AMAGOLD"])
add("chain", chain, ["normal", "logistic"], ["auto", "sgnht", "exchange", "mala"])
add("averaged", averaged, ["logistic", "formula", "classifier", "normal"], ["auto"])
CASES |= {f"stepper {name}": partial(stepped, name) for name in [*STATED, "SGLD"]}
