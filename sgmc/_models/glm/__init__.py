"""`GLM`: its families, formulas, response and default priors."""
