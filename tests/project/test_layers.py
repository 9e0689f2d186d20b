"""Data flows one way, and only the public names show."""

import ast
import inspect
from graphlib import TopologicalSorter
from pathlib import Path

import sgmc

ROOT = Path(sgmc.__file__).parent
# A module may import from its own line and from those above it.
LAYERS = [
    "memory validation errors native streams linear blas chunked device",
    "schedules rmsprop samplers minibatch",
    "targets adapters symbolic",
    "plan",
    "backends",
    "running",
    "tuning",
    "store",
    "diagnostics",
    "results",
    "runner",
    "stored sampling resuming chain averaging stepper embedding approximation",
]
DEPTH = {name: depth for depth, line in enumerate(LAYERS) for name in line.split()}
# Target and Model offer the constructors of what is built on them, and import it on use.
CONSTRUCTORS = {
    "targets.own.callback": {"symbolic.target", "backends.cuda.device_functions"},
    "targets.own.model": {"symbolic.model"},
}


def imports(node):
    """Those in functions too, but not those that only a type checker follows."""
    if isinstance(node, ast.ImportFrom):
        yield node
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                yield from imports(child)


def graph():
    paths = {path.relative_to(ROOT).with_suffix("").parts: path for path in ROOT.rglob("*.py")}
    found = {}
    for module, path in paths.items():
        found[module] = set()
        for node in imports(ast.parse(path.read_text())):
            base = (*module[: -node.level], *(node.module or "").replace(".", " ").split())
            for alias in node.names if node.level else ():
                named = (*base, alias.name)
                options = named, (*named, "__init__"), base, (*base, "__init__")
                found[module].add(next(option for option in options if option in paths))
    for module, built in CONSTRUCTORS.items():
        found[tuple(module.split("."))] -= {tuple(name.split(".")) for name in built}
    # A module takes only the version from the top, and a compiled module counts as its package.
    return {m: used - {("__init__",), m} for m, used in found.items() if m[0] in DEPTH}


def test_imports_go_one_way():
    used = graph()
    assert {path.stem for path in ROOT.glob("[!_]*.py")} <= DEPTH.keys()
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} <= DEPTH.keys()
    upward = [(a, b) for a in used for b in used[a] if DEPTH[b[0]] > DEPTH[a[0]]]
    assert not upward
    TopologicalSorter(used).prepare()  # which raises on a cycle


def test_only_the_public_names_show():
    assert set(dir(sgmc)) == {*sgmc.__all__, "__version__"}
    chain = sgmc.Chain(sgmc.DoubleWell(), sgmc.SGLD(0.01), warmup=0)
    for instance, names in [
        (chain, "advance count position sample settings"),
        (sgmc.Stepper(sgmc.SGLD(0.01)), "seed step steps"),
        (sgmc.Cyclical(0.1, 10), "exploration period step_size"),
        (sgmc.RMSprop(), "decay epsilon freeze"),
    ]:
        assert [name for name in dir(instance) if name[0] != "_"] == names.split()


def test_the_ways_in_share_their_defaults():
    defaults = {name: p.default for name, p in inspect.signature(sgmc.sample).parameters.items()}
    for way, own in [(sgmc.Chain, set()), (sgmc.average_predictions, {"new", "offset"})]:
        given = inspect.signature(way).parameters
        assert all(p.default == defaults[name] for name, p in given.items() if name not in own)
