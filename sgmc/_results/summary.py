"""The table of estimates, for a terminal and for a notebook."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sgmc._core import Array, Minibatch
from sgmc._core.extras import optional
from sgmc._core.validation import listing

from .diagnostics.checks import LARGEST_RHAT, wanted_size
from .diagnostics.screen import FEWEST_TO_COMPARE, Screen
from .diagnostics.tails import scale_mixtures
from .estimates import Estimates
from .names import representatives
from .result import Result

FORMATS = {"mcse": ".2g", "mcse_sd": ".2g", "ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f"}
# Settings that a summary does not list, and those that it lists only if they differ from these.
UNLISTED = ("draws", "chains", "exact", "chosen", "metropolis", "threads", "backend")
USUAL = {"noise_variance": 0, "temperature": 1, "steps_per_draw": 1, "thin": 1}
# A table of more rows is printed short: some that stand for the rest, and the worst in trouble.
MOST_ROWS, SHORT_ROWS, TROUBLED_ROWS = 60, 30, 5
# Of each kind of suspect, so many are looked into.
MOST_SUSPECTS = 100
LARGEST_SD_ERROR = 0.1


@dataclass(frozen=True, eq=False)
class Summary:
    """A table of estimates, with a row for each of `names`. Print it.

    summary["sd"] gives a column as an array, and `to_pandas()` the whole table. These cover
    every row, though a long table is printed short.
    """

    names: tuple[str, ...]
    _columns: Mapping[str, Array]
    _header: list[str]
    _warnings: list[str]
    _excerpt: "Excerpt | None" = None

    __iter__ = None

    def __getitem__(self, column: str) -> Array:
        if column not in list(self._columns):
            hint = f" For a row, use to_pandas().loc[{column!r}]." if column in self.names else ""
            raise KeyError(f"The columns are {listing(self._columns)}, not {column!r}.{hint}")
        return self._columns[column]

    def to_pandas(self) -> Any:
        """The table as a DataFrame, indexed by name."""
        return optional("pandas", "formula").DataFrame(dict(self._columns), index=list(self.names))

    def _cells(self) -> list[list[str]]:
        # Enough digits to show a tenth of an sd, however far the mean lies from zero.
        with np.errstate(all="ignore"):
            ratio = np.nan_to_num(np.log10(np.abs(self["mean"]) / self["sd"]), posinf=0, neginf=0)
        digits = np.clip(ratio + 3, 4, 15).astype(int)
        rows, forms = [["", *self._columns]], {**FORMATS, "sd": ".4g"}
        for j, name in enumerate(self.names):
            cells = (format(v[j], forms.get(c, f".{digits[j]}g")) for c, v in self._columns.items())
            rows.append([name, *cells])
        return rows

    def _printed(self) -> tuple[list[list[str]], list[str]]:
        """The cells, with a row of dots for each gap, and the notes on what is left out."""
        if not (excerpt := self._excerpt):
            return self._cells(), []
        head, *body = excerpt.rows._cells()
        *gaps, last_gap = np.diff([-1, *excerpt.places, len(self.names)]) > 1
        rows, dots = [head], ["...", *[""] * (len(head) - 1)]
        for row, follows_gap in zip(body, gaps, strict=True):
            rows += [dots, row] if follows_gap else [row]
        left_out = (
            f"{len(self.names) - len(body):,} of the {len(self.names):,} rows are left out. "
            "trace.summary(names=...) prints any that you name, and to_pandas() gives them all."
        )
        return [*rows, dots] if last_gap else rows, [left_out, *excerpt.notes]

    def __repr__(self) -> str:
        rows, notes = self._printed()
        table = table_lines(rows) if self.names else []
        notes += [f"Warning: {warning}" for warning in self._warnings]
        head, foot = (
            "\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines)
            for lines in (self._header, notes)
        )
        return "\n\n".join(part for part in (head, "\n".join(table), foot) if part)

    def _repr_html_(self) -> str:
        import html

        cells, notes = self._printed()
        head, *body = ([html.escape(cell) for cell in row] for row in cells)
        rows = ["<th>" + "</th><th>".join(head) + "</th>"]
        rows += [f"<th>{name}</th><td>" + "</td><td>".join(rest) + "</td>" for name, *rest in body]
        foot = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
        foot += "".join(f"<p><b>Warning:</b> {html.escape(w)}</p>" for w in self._warnings)
        header = "<br>".join(map(html.escape, self._header))
        return f"<p>{header}</p><table><tr>{'</tr><tr>'.join(rows)}</tr></table>{foot}"


class Excerpt(NamedTuple):
    """What is printed of a long table: its `rows` at rising `places`, and notes on any trouble."""

    places: list[int]
    rows: Summary
    notes: list[str]


def only_rows(summary: Summary, places: Sequence[int]) -> Summary:
    """A table of those rows alone, which is printed whole."""
    at, columns = np.array(places), summary._columns
    if isinstance(columns, Estimates):
        columns = dict(columns.rows(at))
    else:
        columns = {label: column[at] for label, column in columns.items()}
    names = tuple(summary.names[j] for j in places)
    return replace(summary, names=names, _columns=columns, _excerpt=None)


def shortened(summary: Summary, troubled: Sequence[int], trouble: str) -> Summary:
    """The same table, to be printed short. `troubled` lists the rows that have `trouble`, with the
    worst first."""
    worst = troubled[:TROUBLED_ROWS]
    places = sorted({*representatives(summary.names, SHORT_ROWS), *worst})
    notes = []
    if worst:
        count = "1 row or more has" if len(troubled) == 1 else f"{len(troubled)} rows or more have"
        notes = [f"{count} {trouble}. Among them: {listing(summary.names[j] for j in worst)}."]
    return replace(summary, _excerpt=Excerpt(places, only_rows(summary, places), notes))


def of_parameters(result: Result, estimates: Estimates) -> Summary:
    """The table of all the parameters."""
    summary = Summary(
        result.names, estimates, header(result, *scale_mixtures(result)), list(result.warnings)
    )
    if len(summary.names) <= MOST_ROWS:
        return replace(summary, _columns=dict(estimates))
    trouble = (
        f"an r_hat that is not under {LARGEST_RHAT}, an ess_bulk under "
        f"{wanted_size(len(result.draws))} or an mcse_sd over {LARGEST_SD_ERROR:.0%} of the sd"
    )
    return shortened(summary, _troubled(result, estimates), trouble)


def _troubled(result: Result, estimates: Estimates) -> list[int]:
    """Of the rows that the screen suspects, those whose figures are bad, with the worst first."""
    if result.is_prior or result.draws.shape[1] < FEWEST_TO_COMPARE:
        return []
    screen = Screen(result)
    kinds = [screen.drifting, screen.heavy] + ([] if result.has_derived else [screen.constant])
    suspects = np.unique(np.concatenate([kind[:MOST_SUSPECTS] for kind in kinds]))
    if not len(suspects):
        return []
    rows = estimates.rows(suspects)
    with np.errstate(all="ignore"):
        # Each is over 1 in a row that has that trouble.
        excesses = [
            (rows["r_hat"] - 1) / (LARGEST_RHAT - 1),
            wanted_size(len(result.draws)) / rows["ess_bulk"],
            rows["mcse_sd"] / rows["sd"] / LARGEST_SD_ERROR,
        ]
    excess = np.nan_to_num(np.max(excesses, axis=0), nan=np.inf)
    return suspects[np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > 1)]].tolist()


def header(result: Result, *notes: str) -> list[str]:
    """The lines above the table: the model, the run, and any of the model's notes on it."""
    settings, (chains, draws, _) = result.settings, result.draws.shape
    if result.is_prior:
        made = (
            f"Draws: {draws:,} from the prior, exact and independent, with seed {settings['seed']}"
        )
        return [*result.density.describe(), made, *notes]
    if settings["exact"]:
        accepted, rows = result.stats["acceptance"].mean(), result.stats.get("rows")
        read = "all the data" if rows is None else f"{rows.mean():,.1f} rows a step"
        verdict = f"exact (a Metropolis test on {read} accepted {accepted:.0%})"
    else:
        cause = "it explores" if "acceptance" in result.stats else "no Metropolis test"
        verdict = f"approximate ({cause})"
    made = f"Draws: {chains:,} x {draws:,} from {settings['sampler']}, {verdict}"

    groups: dict[str, list[str]] = {"Chosen": [], "Fixed": []}
    for name, value in settings.items():
        chosen = name in settings["chosen"]
        if name in UNLISTED or (name == "sampler" and not chosen):
            continue
        if value is not None and not (name in USUAL and value == USUAL[name]):
            groups["Chosen" if chosen else "Fixed"].append(f"{name} {_show(value)}")
    listed = [f"{title}: {', '.join(group)}" for title, group in groups.items() if group]
    return [*result.density.describe(), made, *listed, *notes]


def _show(value: object) -> str:
    if isinstance(value, Minibatch):
        order = value.control_variate
        control_variate = f", control variate of order {order}" if order else ""
        return f"{value.size} ({value.scheme}{control_variate})"
    if isinstance(value, tuple) and len(value) > 1:
        return f"{_show(value[0])} to {_show(value[-1])} ({len(value)} of them)"
    if isinstance(value, np.ndarray):
        return f"of shape {value.shape}"
    return f"{value:.3g}" if isinstance(value, float) else str(getattr(value, "__name__", value))


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """With the first column set to the left, and the rest to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)
    return [line.rstrip() for line in lines]
