"""Imports go one way, and each model and each sampler is known only in its own place."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import sgmc
from sgmc._samplers.base import SAMPLERS

ROOT = Path(sgmc.__file__).parent
# A package may import from those before it.
LAYERS = [
    *("_native", "_core", "_data", "_engine", "_adapt", "_samplers"),
    *("_run", "_store", "_results", "_api", "_models", "_torch"),
]
EXPORTS = {"sgmc", "sgmc.symbolic", "sgmc.torch"}
# The default has to name the samplers that it chooses among.
CHOOSER = "sgmc._samplers.automatic"


@cache
def sources():
    found = {}
    for path in [*ROOT.rglob("*.py"), *ROOT.rglob("*.pyi")]:
        parts = path.relative_to(ROOT.parent).with_suffix("").parts
        found[".".join(parts).removesuffix(".__init__")] = parts[:-1], ast.parse(path.read_text())
    return found


def imports(package, tree):
    """All of them, including those in functions and those that only a type checker follows."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            base = ".".join([*start, *filter(None, [node.module])])
            for alias in node.names:
                yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in sources() else base


@cache
def imports_of(module):
    return {used for used in imports(*sources()[module]) if used in sources()} - {module}


@cache
def graph():
    """A compiled module imports nothing, whatever types its stub speaks of."""
    return {
        module: set() if is_within(module, "sgmc._native") else imports_of(module)
        for module in sources()
    }


def words(tree):
    """Identifiers, and strings that are whole. A message may name a remedy in its prose."""
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=word) | ast.Attribute(attr=word) | ast.alias(name=word):
                yield word
            case ast.Constant(value=str(word)):
                yield word


@cache
def words_of(module):
    return set(words(sources()[module][1]))


def is_within(module, place):
    return module == place or module.startswith(f"{place}.")


def names_by_place():
    """A model's folder owns its classes and their densities, and a sampler's file its class."""
    owned = {kind.__module__: {name} for name, kind in SAMPLERS.items()}
    for name in sgmc.__all__:
        module = getattr(sgmc, name).__module__
        if is_within(module, "sgmc._models"):
            place = ".".join(module.split(".")[:3])
            owned.setdefault(place, set()).update({name, f"{name}Density"})
    return owned


def test_imports_go_down_the_layers():
    depth = {module: LAYERS.index(module.split(".")[1]) for module in graph().keys() - EXPORTS}
    upward = [
        (module, used)
        for module in depth
        for used in graph()[module]
        if depth.get(used, len(LAYERS)) > depth[module]
    ]
    assert not upward


def test_there_is_no_import_cycle():
    assert len(list(TopologicalSorter(graph()).static_order())) == len(graph())


def test_every_model_and_sampler_has_a_place():
    folders = {f"sgmc._models.{path.parent.name}" for path in ROOT.glob("_models/*/__init__.py")}
    files = [kind.__module__ for kind in SAMPLERS.values()]
    assert names_by_place().keys() == folders | set(files)
    assert len(set(files)) == len(files) and SAMPLERS.keys() <= set(sgmc.__all__)


@pytest.mark.parametrize(("place", "names"), sorted(names_by_place().items()))
def test_it_is_unknown_outside_its_place(place, names):
    allowed = EXPORTS | ({CHOOSER} if is_within(place, "sgmc._samplers") else set())
    uses = {}
    for module in sources():
        if module not in allowed and not is_within(module, place):
            imported = {used for used in imports_of(module) if is_within(used, place)}
            if found := imported | (names & words_of(module)):
                uses[module] = found
    assert not uses
