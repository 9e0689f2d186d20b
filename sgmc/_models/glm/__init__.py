"""`GLM`: its density, formulas, default priors and searches for modes."""
