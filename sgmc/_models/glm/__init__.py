"""`GLM`: its density, formulas, default priors and searches for modes."""

from .multilevel import dynamics  # noqa: F401  (so that stored runs open)
