"""docs/api.md lists exactly what is public. That surface is frozen, so these tests also fail when
a name, an argument or a default changes by accident."""

import ast
import inspect
import re
from pathlib import Path
from typing import NoReturn

import numpy as np
import pytest
from stored_runs import funnel
from support import cases_of_models

import sgmc
import sgmc.symbolic

PAGE = (Path(__file__).parents[2] / "docs/api.md").read_text("utf-8")
# The code in the first cell of each table row: a name, a call, a member or a key.
ENTRIES = [
    code
    for cell in re.findall(r"^\| (`.*?`) \|", PAGE, re.MULTILINE)
    for code in re.findall(r"`(.*?)`", cell)
]
VARIABLES = {code for code in ENTRIES if re.fullmatch(r"[A-Z_]+", code)}
KEYS = [code for code in ENTRIES if code.endswith("]")]


def listed(owner):
    """The page's names under `owner`, each with its arguments, or with None if it has no call."""
    found = {}
    for code in set(ENTRIES) - VARIABLES - set(KEYS):
        path, bracket, arguments = code.partition("(")
        if path.rpartition(".")[0] == owner:
            found[path.rpartition(".")[2]] = tidy(bracket + arguments) if bracket else None
    return found


def tidy(arguments):
    return ast.unparse(ast.parse(f"def f{arguments}: pass").body[0].args)


def arguments_of(function):
    parameters = inspect.signature(function).parameters.values()
    return tidy(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def members(thing):
    """Public attributes in the form of `listed`, less those that Python's own classes bring."""
    inherited = {
        name for base in type(thing).__mro__ if base.__module__ == "builtins" for name in dir(base)
    }
    values = {n: getattr(thing, n) for n in dir(thing) if n[0] != "_" and n not in inherited}
    for name, value in values.items():
        # A method that only refuses takes any arguments, and stands for the one that it overrides.
        if inspect.ismethod(value) and inspect.signature(value).return_annotation is NoReturn:
            values[name] = getattr(super(type(thing), thing), name)
    return {n: arguments_of(v) if inspect.isroutine(v) else None for n, v in values.items()}


X, y = np.c_[np.ones(30), np.arange(30) % 7], np.arange(30) % 2
STEP = sgmc.SGLD(0.01)
SHORT = {"draws": 30, "seed": 0, "check": False}
SAMPLERS = [
    STEP,
    sgmc.SGHMC(0.01, 1.0),
    sgmc.SGNHT(0.01, 1.0),
    sgmc.SGFS(0.01),
    sgmc.HMC(0.01, 2),
    sgmc.NUTS(0.01, max_depth=2),
    sgmc.MALA(0.01),
    sgmc.AMAGOLD(0.01, 1.0, 2),
    sgmc.SubsampledMH(0.5),
    sgmc.ReplicaExchange(sgmc.HMC(0.01, 2), [1, 2]),
]


@pytest.fixture(scope="module")
def things():
    """One of everything, with the labels other than class names that the page gives it."""
    glm = sgmc.GLM(X, y)
    models = {label: make(X, y) for label, make in cases_of_models("BY_TRACE_LABEL").items()}
    targets = [
        *(glm, sgmc.DoubleWell(), sgmc.Gaussian(0, 1), sgmc.GaussianMixture([0, 1], 1)),
        *models.values(),
        sgmc.Target(lambda x: -x, dim=1),
        sgmc.Model(lambda theta, rows: rows - theta, data=X, dim=2),
    ]
    trace = sgmc.sample(glm, STEP, **SHORT)
    settings = [
        *SAMPLERS,
        *(sgmc.Minibatch(2), sgmc.RMSprop(), sgmc.PolynomialDecay(1, 1, 1), sgmc.Cyclical(1, 9)),
    ]
    others = [
        *(sgmc.Normal(0, 1), sgmc.StudentT(3), sgmc.Cauchy(), sgmc.Laplace(), sgmc.Flat()),
        *(trace, sgmc.Chain(glm, STEP), sgmc.Stepper(STEP)),
        *(sgmc.DivergenceError(), sgmc.SamplingWarning()),
    ]
    return [
        *((thing, "setting") for thing in settings),
        *((thing, None) for thing in others),
        *((target, "target") for target in targets),
        *((sgmc.sample(model, **SHORT), label) for label, model in models.items()),
        (trace.summary(), "summary"),
        (trace.predict(X, interval=0.9), "interval"),
        (trace.loo(), "loo"),
        (trace.loo() - trace.loo(), "difference"),
        (trace.check_bias(), "report"),
        (trace.sampling_threshold(), "threshold"),
        (sgmc.laplace(glm), "approximation"),
        (sgmc.average_predictions(glm, X, STEP, **SHORT), "averages"),
    ]


@pytest.mark.parametrize(("owner", "module"), [("", sgmc), ("symbolic", sgmc.symbolic)])
def test_names_and_their_arguments(owner, module):
    # Callers do not create these.
    bare = ("Trace", "DivergenceError", "SamplingWarning")
    actual = {n: None if n in bare else arguments_of(getattr(module, n)) for n in module.__all__}
    assert actual == listed(owner)


def test_attributes_and_methods(things):
    unused = {code.partition("(")[0].rpartition(".")[0] for code in ENTRIES} - {"", "symbolic"}
    unused -= {"torch", "optimizer", "row", "scheduler", "ensemble"}
    classes = {n: c for n in sgmc.__all__ if inspect.isclass(c := getattr(sgmc, n))}
    unused |= set(classes)
    actual, expected = [], []
    for thing, label in things:
        owners = [name for name, cls in classes.items() if isinstance(thing, cls)]
        promised = {}
        if label == "setting":
            promised = dict.fromkeys(inspect.signature(type(thing)).parameters)
        for owner in (*owners, label):
            promised |= listed(owner)
        unused -= {*owners, label}
        actual += [(type(thing).__name__, *member) for member in members(thing).items()]
        expected += [(type(thing).__name__, *member) for member in promised.items()]
    unlisted, missing = set(actual) - set(expected), set(expected) - set(actual)
    assert not unlisted, "public, but not on the page"
    assert not missing, "on the page, but not in the code"
    assert not unused


def test_the_names_for_pytorch():
    torch = pytest.importorskip("torch")
    assert {n: arguments_of(getattr(sgmc.torch, n)) for n in sgmc.torch.__all__} == listed("torch")
    net = torch.nn.Linear(1, 1)
    optimizer = sgmc.torch.SGNHT(net.parameters(), 0.1, 1, seed=0)
    sgd = torch.optim.SGD(net.parameters())
    for _ in range(300):
        net.bias.grad = torch.zeros(1)
        optimizer.step()
    for label, thing, base in [
        ("optimizer", optimizer, sgd),
        ("row", optimizer.temperatures()[0], ()),
        ("scheduler", sgmc.torch.CyclicalLR(optimizer, 9), torch.optim.lr_scheduler.StepLR(sgd, 1)),
        ("ensemble", sgmc.torch.Ensemble(net), None),
    ]:
        own = {name: call for name, call in members(thing).items() if not hasattr(base, name)}
        assert own == listed(label)


def test_keys_of_settings_and_stats():
    found, runs = set(), [(sgmc.GLM(X, y), sampler) for sampler in SAMPLERS]
    for target, sampler in [*runs, (funnel(), sgmc.NUTS()), (sgmc.GLM(X, y), sgmc.NUTS())]:
        trace = sgmc.sample(target, sampler, **SHORT)
        own = {*vars(sampler), *vars(getattr(sampler, "sampler", sampler))}
        assert own <= set(trace.settings)
        found |= {f'settings["{key}"]' for key in set(trace.settings) - own}
        found |= {f'stats["{key}"]' for key in trace.stats}
    assert found == set(KEYS)


def test_environment_variables():
    source = "".join(p.read_text("utf-8") for p in Path(sgmc.__file__).parent.rglob("*.py"))
    assert set(re.findall(r'(?:environ\.get\(|environ\[|getenv\()"(\w+)"', source)) == VARIABLES
