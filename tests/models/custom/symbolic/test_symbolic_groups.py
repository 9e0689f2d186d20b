"""Arrays of parameters in SymPy models, and columns that choose among their entries."""

import pickle

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from model_cases import short_run
from support import assert_correct

import sgmc

mu, g, h, x, y = sp.symbols("mu g h x y")
alpha = sp.IndexedBase("alpha", shape=(5,))
rng = np.random.default_rng(0)
G, H, X = rng.integers(5, size=1200), rng.integers(2, size=1200), rng.normal(size=1200)
DATA = {g: G, h: H, x: X, y: G / 3 + X + rng.normal(size=1200)}


def test_varying_intercepts_match_the_exact_posterior():
    k = sp.Symbol("k")
    model = sgmc.Model.from_sympy(
        -((y - alpha[g]) ** 2) / 2,
        [mu, alpha],
        data=DATA,
        log_prior=-sp.Sum((alpha[k] - mu) ** 2 / 2, (k, 0, 4)) - mu**2 / 2,
    )
    design, pooling = np.eye(6)[1 + G], np.c_[-np.ones(5), np.eye(5)]
    cov = np.linalg.inv(design.T @ design + pooling.T @ pooling + np.diag(np.eye(6)[0]))
    trace = sgmc.sample(model, draws=600, seed=0)
    assert trace["alpha"].shape == (4, 600, 5) and trace.names[:2] == ("mu", "alpha[0]")
    assert_correct(trace, cov @ design.T @ DATA[y], np.sqrt(np.diag(cov)))


@pytest.mark.parametrize("rows", [50, 1200])
def test_every_form_of_index_is_the_same_as_dummy_columns(rows, monkeypatch):
    monkeypatch.setattr("sgmc._models.custom.posterior.NUDGE", 1e-7)
    sd, b = sp.IndexedBase("sd", shape=(2,), positive=True), sp.IndexedBase("b", shape=(2, 2))

    def model(at):
        # alpha[g] and alpha[h + 1] are at times the same entry, and may be alpha[0].
        mean = at(alpha, g) - at(alpha, h + 1) * alpha[0] + at(b, h, 1) * x + at(b, 0, 1 - h)
        term = -(((y - mean) / at(sd, h)) ** 2) / 2 - sp.log(at(sd, h))
        data = {key: column[:rows] for key, column in DATA.items()}
        prior = {alpha: sgmc.Normal(0, 1), b: sgmc.Cauchy(), sd: sgmc.Normal(1, 1)}
        return sgmc.Model.from_sympy(term, [b, alpha, sd], data=data, prior=prior)

    def dummies(base, *indices):
        entries = np.ndindex(tuple(map(int, base.shape)))
        return sum(base[at] * sp.prod(map(sp.KroneckerDelta, indices, at)) for at in entries)

    ours = pickle.loads(pickle.dumps(model(lambda base, *indices: base[indices])))
    runs = [(sgmc.HMC(0.003, 2), None), (sgmc.SGLD(1e-4), sgmc.Minibatch(21, "subset", 2))]
    sampler, minibatch = runs[rows > 50]
    compiled = short_run(ours, sampler, minibatch=minibatch).draws
    plain = short_run(ours, sampler, minibatch=minibatch, backend="numpy").draws
    assert np.ptp(plain, axis=1).min() > 1e-4
    np.testing.assert_allclose(compiled, plain, atol=1e-6)
    if rows == 50:
        theirs, points = model(dummies), plain[0]
        np.testing.assert_allclose(ours.gradient(points), theirs.gradient(points))
        np.testing.assert_allclose(ours.log_density(points), theirs.log_density(points))


def test_entries_may_be_listed_in_any_order_and_count_from_one():
    a = sp.IndexedBase("a")
    model = sgmc.Model.from_sympy(a[g] * y, [a[2], a[1]], data={g: [1, 2, 2], y: [1, 10, 100]})
    assert model.gradient([0, 0]).tolist() == [110, 1]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.permutations(range(-2, 3)), st.lists(st.integers(-2, 2), min_size=1, max_size=20))
def test_each_row_reaches_the_entry_that_it_names(order, groups):
    a = sp.IndexedBase("a")
    options = {"data": {g: groups}, "bounds": [(-1, 1)] * 5}
    model = sgmc.Model.from_sympy(a[g], [a[k] for k in order], **options)
    np.testing.assert_allclose(model.gradient(np.zeros(5)), [groups.count(k) for k in order])


def test_a_target_takes_a_whole_array():
    w = sp.IndexedBase("w", shape=(1, 2))
    target = sgmc.Target.from_sympy(-w[0, 0] - 2 * w[0, 1], w, bounds={w: (0, None)})
    assert target.names == ("w[0,0]", "w[0,1]")
    assert short_run(target, backend="numpy")["w"].shape == (2, 6, 1, 2)


@pytest.mark.parametrize(
    ("index", "options", "message"),
    [
        (
            g + 1,
            {},
            r"alpha\[g \+ 1\] the index 5, but the parameters are alpha\[0\] to alpha\[4\]",
        ),
        (g - 1, {}, "the index -1"),
        (g / 2, {}, r"the index \d\.5"),
        (mu, {}, r"The index of alpha\[mu\] has the symbol 'mu'"),
        (5, {}, r"has the symbol 'alpha\[5\]'"),
        (h, {}, r"'alpha\[2\]', .* does not appear"),
        (g, {"bounds": {alpha: (np.arange(5), None)}}, "bounds must be equal"),
        (g, {"log_prior": alpha[g]}, r"log_prior has the symbol 'alpha\[g\]'"),
        (g, {"symbols": [mu, sp.IndexedBase("alpha")]}, "needs a size"),
        (g, {"symbols": [mu, alpha, alpha[0]]}, "distinct"),
    ],
)
def test_bad_indices(index, options, message):
    term, options = -((y - mu - alpha[index]) ** 2), {"symbols": [mu, alpha], **options}
    with pytest.raises(ValueError, match=message):
        sgmc.Model.from_sympy(term, data=DATA, **options)
