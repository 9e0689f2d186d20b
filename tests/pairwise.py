"""Far fewer cases than a full cross product, in which every two values still meet."""

from itertools import combinations, product

import pytest


def covering(*factors):
    """Cases in which each value of a factor meets each value of every other. A greedy choice."""
    places = product(*(range(len(values)) for values in factors))
    pairs = {case: set(combinations(enumerate(case), 2)) for case in places}
    unmet, chosen = set().union(*pairs.values()), []
    while unmet:
        chosen.append(max(pairs, key=lambda case: len(pairs[case] & unmet)))
        unmet -= pairs[chosen[-1]]
    factors = [list(values) for values in factors]
    return [tuple(values[i] for values, i in zip(factors, case, strict=True)) for case in chosen]


def each_pair(*, indirect=(), **factors):
    """As `parametrize` for each factor. Those named in `indirect` go to their fixtures."""
    return pytest.mark.parametrize(tuple(factors), covering(*factors.values()), indirect=indirect)
