"""The variables of a density that has a report, as a trace shows them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from types import EllipsisType

import numpy as np

from sgmc._core import Array
from sgmc._core.errors import warn
from sgmc._core.parameters import Shapes
from sgmc._core.report import Report, Variable
from sgmc._core.validation import listing, require_memory
from sgmc._run.reports import Group, Reports
from sgmc._run.run import Absent, Description

from .diagnostics.tails import scale_mixtures
from .names import Names, listed, unknown
from .result import Result

# Of the variables that are not kept, a summary computes so many values unasked.
MOST_SUMMARISED = 1000
# And an export, or trace[...], so many bytes.
MOST_BYTES = 2**29


def variable_of(report: Report, name: str) -> str | None:
    """The one that has this name, or has a value of this name."""
    if name in report.variables:
        return name
    owners = (own for own in report.variables if name.startswith(f"{own}["))
    return next((own for own in owners if name in report.names_of(own)), None)


def by_name(result: Result, key: str | EllipsisType) -> Array | dict[str, Array]:
    """A variable's draws or one value's, or else those of all the variables that can be had."""
    report = _report(result)
    if not isinstance(key, str):
        return {name: _values(result, name) for name in (*report.kept, *_affordable(result))}
    if (name := variable_of(report, key)) is None:
        raise unknown(key, list(report.variables), report.names)
    values = _values(result, name)
    if key == name:
        return values
    names = report.names_of(name)
    return values.reshape(*values.shape[:2], len(names))[..., names.index(key)]


def shown(result: Result, names: Names = None) -> Result:
    """One whose coordinates are the kept variables, and any others among `names`. It serves for
    tables and plots. A result with no report is its own."""
    if not (report := result.density.report):
        return result
    owners = (variable_of(report, name) or name for name in listed(names))
    return _with(result, [name for name in dict.fromkeys(owners) if name in report.others])


def alone(result: Result, name: str) -> Result:
    """One whose coordinates are the values of this kept variable."""
    report = _report(result)
    draws = result.reported[..., report.spans[name]]
    return _as_coordinates(result, draws, report.names_of(name), report.shapes([name]))


def for_summary(result: Result, names: Names) -> Result:
    if listed(names):
        return shown(result, names)
    others = _within(result, MOST_SUMMARISED)
    notes = []
    if rest := [name for name in _report(result).others if name not in others]:
        how = "give summary(names=...) any of" if result.has_target else "only the target can give"
        notes = [f"Left out: {how} {listing(rest)}"]
    return _with(result, others, [*notes, *scale_mixtures(result)])


def arviz_groups(result: Result, wanted: list[str]) -> dict[str, Group]:
    report, model = _report(result), result.density
    names = *report.kept, *_affordable(result)
    groups = {"posterior": {n: (report.variables[n], _values(result, n)) for n in names}}
    if wanted:
        result.need_target("Giving values for each row")
    if "posterior_predictive" in wanted:
        result.refuse_if_reported()
    if not isinstance(model, Reports):
        return groups
    if "log_likelihood" in wanted:
        groups["log_likelihood"] = {
            name: (term, _computed(result, name, term, partial(model.log_likelihood, name, term)))
            for name, term in model.likelihood_terms().items()
        }
    return groups | model.data_groups()


def _report(result: Result) -> Report:
    assert result.density.report
    return result.density.report


def _within(result: Result, room: float) -> list[str]:
    """Those of the others, if there is a target to compute them, that fit in so many values."""
    found = []
    for name, variable in _report(result).others.items() if result.has_target else ():
        if variable.size <= room:
            found.append(name)
            room -= variable.size
    return found


def _affordable(result: Result) -> list[str]:
    found = _within(result, MOST_BYTES / 8 / max(1, result.draws[..., 0].size))
    if result.has_target and (rest := [n for n in _report(result).others if n not in found]):
        warn(
            f"The draws of {listing(rest)} are too large to add unasked, and are left out. Thin "
            f"the trace first, as in trace[:, ::10], or ask for trace[{rest[0]!r}]."
        )
    return found


def _values(result: Result, name: str) -> Array:
    """Shaped (chains, draws) and then as the variable is."""
    report, model = _report(result), result.density
    variable = report.variables[name]
    if name in report.kept:
        values = result.reported[..., report.spans[name]]
        values = values.reshape(*values.shape[:2], *variable.shape)
    else:
        result.need_target(f"{name!r} is large or is computed from the data, so it")
        assert isinstance(model, Reports)
        values = _computed(result, name, variable, partial(model.other_values, name))
    is_real = np.dtype(variable.dtype).kind == "f"
    return values if is_real else values.astype(variable.dtype)


def _computed(
    result: Result, name: str, variable: Variable, compute: Callable[[Array], Array]
) -> Array:
    chains, draws, dim = result.draws.shape
    require_memory(
        8.0 * chains * draws * (variable.size + 2 * dim),
        f"The {variable.size:,} values of {name!r} under each of {chains * draws:,} draws",
        "Thin the trace first, as in trace[:, ::10].",
    )
    return compute(result.draws.reshape(-1, dim)).reshape(chains, draws, *variable.shape)


def _with(result: Result, others: Iterable[str], notes: Iterable[str] = ()) -> Result:
    report, draws = _report(result), result.reported
    names, shapes = list(report.names), report.shapes(report.kept)
    columns = []
    for name in others:
        names += report.names_of(name)
        shapes |= report.shapes([name])
        columns.append(_values(result, name).reshape(*draws.shape[:2], report.others[name].size))
    if columns:
        size = 8.0 * draws[..., 0].size * len(names)
        require_memory(size, f"The draws of {len(names):,} values", "Thin the trace first.")
        draws = np.concatenate([draws, *columns], axis=2)
    return _as_coordinates(result, draws, names, shapes, notes)


def _as_coordinates(
    result: Result, draws: Array, names: list[str], shapes: Shapes, notes: Iterable[str] = ()
) -> Result:
    density = result.density
    known: Description = {
        "shapes": shapes.items(),
        "description": [*density.describe(), *notes],
        "special": (),
        "warnings": density.warnings,
    }
    run = replace(result.run, density=Absent(tuple(names), known))
    return result.replaced(run=run, draws=draws, names=tuple(names), has_derived=True)
