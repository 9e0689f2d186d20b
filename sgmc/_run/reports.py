"""The ability of a density to report other variables than its coordinates."""

from contextlib import suppress

import numpy as np

from sgmc._core import Array, Density
from sgmc._core.report import Report, Variable

# Arrays by name, with their axes.
Group = dict[str, tuple[Variable, Array]]


class Reports(Density):
    """Sinks, checks and resumed runs see only its coordinates. A caller sees only its `report`.

    The `draws` of these methods are those of a sink, shaped (n, dim), and so are their results.
    """

    report: Report
    # What a trace's predictions say in place of any.
    no_predictions: str

    def kept_values(self, draws: Array) -> Array:
        raise NotImplementedError

    def other_values(self, name: str, draws: Array) -> Array:
        raise NotImplementedError

    def free_values(self, kept: Array) -> dict[str, Array]:
        """From the kept values, those by name that fix a point."""
        raise NotImplementedError

    def data_groups(self) -> dict[str, Group]:
        """ArviZ's groups that have no draws."""
        raise NotImplementedError

    def likelihood_terms(self) -> dict[str, Variable]:
        raise NotImplementedError

    def log_likelihood(self, name: str, term: Variable, draws: Array) -> Array:
        raise NotImplementedError


def added_columns(density: Density) -> int:
    """How many values are kept for each draw, besides its coordinates."""
    report = density.report
    return len(report.names) if report and not report.is_plain else 0


def as_reported(density: Density, draws: Array) -> Array:
    """A sink's draws as the caller sees them, with the same leading axes."""
    if not (width := added_columns(density)):
        return draws
    if not draws.size:
        return np.empty((*draws.shape[:-1], width))
    assert isinstance(density, Reports)
    return density.kept_values(draws.reshape(-1, density.dim)).reshape(*draws.shape[:-1], width)


def read_reported(density: Density, points: object) -> object:
    """Points that are laid out as a trace's draws are, by name. Anything else as it is."""
    if not (isinstance(density, Reports) and added_columns(density)):
        return points
    with suppress(TypeError, ValueError):  # whatever is no array is left to be read, or refused
        values = np.asarray(points, float)
        if values.shape[-1:] == (added_columns(density),):
            return density.free_values(values)
    return points
