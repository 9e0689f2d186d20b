"""The table of estimates, for a terminal and for a notebook."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from sgmc._core import Array, Minibatch
from sgmc._core.validation import listing, optional

from .diagnostics.convergence import effective_size, error_of_mean, error_of_sd, rhat
from .prediction import quantile_levels
from .result import Result

FORMATS = {"mcse": ".2g", "mcse_sd": ".2g", "ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f"}
# Settings that a summary does not list, and those that it lists only if they differ from these.
UNLISTED = ("draws", "chains", "exact", "chosen", "metropolis", "threads", "backend")
USUAL = {"noise_variance": 0, "temperature": 1, "steps_per_draw": 1, "thin": 1}


@dataclass(frozen=True, eq=False)
class Summary:
    """A table of estimates, with a row for each of `names`. Print it.

    summary["sd"] gives a column as an array, and `to_pandas()` the whole table.
    """

    names: tuple[str, ...]
    _columns: dict[str, Array]
    _header: list[str]
    _warnings: list[str]

    __iter__ = None

    def __getitem__(self, column: str) -> Array:
        if column not in self._columns:
            hint = f" For a row, use to_pandas().loc[{column!r}]." if column in self.names else ""
            raise KeyError(f"The columns are {listing(self._columns)}, not {column!r}.{hint}")
        return self._columns[column]

    def to_pandas(self) -> Any:
        """The table as a DataFrame, indexed by name."""
        return optional("pandas", "formula").DataFrame(self._columns, index=list(self.names))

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

    def __repr__(self) -> str:
        rows = self._cells()
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        table = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
        table = table if self.names else []
        notes = [f"Warning: {warning}" for warning in self._warnings]
        head, foot = (
            "\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines)
            for lines in (self._header, notes)
        )
        return "\n\n".join(part for part in (head, "\n".join(table), foot) if part)

    def _repr_html_(self) -> str:
        import html

        head, *body = ([html.escape(cell) for cell in row] for row in self._cells())
        rows = ["<th>" + "</th><th>".join(head) + "</th>"]
        rows += [f"<th>{name}</th><td>" + "</td><td>".join(rest) + "</td>" for name, *rest in body]
        notes = "".join(f"<p><b>Warning:</b> {html.escape(w)}</p>" for w in self._warnings)
        header = "<br>".join(map(html.escape, self._header))
        return f"<p>{header}</p><table><tr>{'</tr><tr>'.join(rows)}</tr></table>{notes}"


def header(result: Result, *notes: str) -> list[str]:
    """The lines above the table: the model, the run, and any of the model's notes on it."""
    settings, (chains, draws, _) = result.settings, result.draws.shape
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


def table_columns(
    draws: Array, weights: Array, mean: Array, sd: Array, interval: float
) -> dict[str, Array]:
    """A table's columns, from one parameter's draws at a time."""
    levels, rows = quantile_levels(interval), []
    for j in range(len(mean)):
        x = draws[..., j].astype(float)
        flat_weights = np.broadcast_to(weights, x.shape).ravel()
        ends = np.quantile(x.ravel(), levels, weights=flat_weights, method="inverted_cdf")
        with np.errstate(all="ignore"):
            # arviz-stats takes a series of tiny range for a constant, whatever its units.
            z = (x - mean[j]) / (sd[j] or 1.0)
            mcse = sd[j] * error_of_mean(z * weights * len(weights))
            mcse_sd = sd[j] * error_of_sd(z, weights)
        ess = effective_size(z, "bulk"), effective_size(z, "tail")
        rows.append([*ends, mcse, mcse_sd, *ess, rhat(z)])
    labels = [f"{100 * level:.4g}%" for level in levels] + list(FORMATS)
    return {"mean": mean, "sd": sd, **dict(zip(labels, np.array(rows).T, strict=True))}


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
