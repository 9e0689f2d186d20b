"""What a model may tell a stored run of itself, so that less need be inferred from its values."""

from collections.abc import Sequence
from typing import Self

from sgmc._core.density import Density
from sgmc._core.validation import Array


class HasKnownLikelihood(Density):
    """A model that its data and its settings describe in full. What it returns is stored."""

    def settings_text(self) -> str | None:
        """Those settings that show neither in its names nor in its `row_arrays`."""
        return None

    def column_words(self) -> Sequence[object] | None:
        """Any names of the data's columns that the names of its parameters do not show."""
        return None


class HasProbedPrior(HasKnownLikelihood):
    """The same but for its prior, which is known by its values."""

    def probe_prior(self, x: Array) -> tuple[Array, Array]:
        """The log prior and its gradient at each point."""
        raise NotImplementedError

    def with_former_default_prior(self, text: str) -> Self:
        """If its prior is the default, a copy with the default of version 1 of the format."""
        return self
