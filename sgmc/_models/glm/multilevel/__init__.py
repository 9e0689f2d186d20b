"""Regressions with group terms. docs/multilevel.md explains the model.

The sampler is collapsed Gibbs (Papaspiliopoulos, Roberts and Zanella, 2020). For each grouping in
turn, a sweep slice-samples its sds and correlations with its effects integrated out, draws the
effects, and then draws the coefficients with the effects integrated out again. Any scale moves
with the grouping that has the most levels. A grouping that is nested in another is also integrated
out of the outer one's first two moves.

A Gaussian sweep reads only sums over the rows. Other families make the same moves under the
quadratic of quadratic.py, and test them on the true likelihood.
"""
