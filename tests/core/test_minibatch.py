import numpy as np
import pytest
from batch_gradients import compiled_counts, estimates
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import FAMILIES, assert_mean, regression

import sgmc
from sgmc._adapt.batches import prepare_batches
from sgmc._core.minibatch import FEW_ROWS, SCHEMES, Batches, Cumulative, _below, alias_table


@given(n=st.integers(1, 700), share=st.floats(0.01, 1), key=st.integers(0, 2**64 - 1))
def test_shuffle_uses_every_row_once_an_epoch(n, share, key):
    batches = Batches(max(1, int(n * share)), "shuffle", n)
    rows = np.concatenate([batches.draw(key, 1, i)[0][0] for i in range(2 * n // batches.size + 1)])
    for epoch in (rows[:n], rows[n : 2 * n]):
        assert np.array_equal(np.sort(epoch), np.arange(n))
    assert n < 10 or not np.array_equal(rows[:n], rows[n : 2 * n])


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("scheme", SCHEMES)
@given(n=st.integers(1, 3000), share=st.floats(0.001, 1), key=st.integers(0, 2**64 - 1))
def test_compiled_rows_are_the_ones_stated_in_python(scheme, n, share, key):
    alias = alias_table(np.random.default_rng(n).dirichlet(np.ones(n)))
    batches = Batches(max(1, int(n * share)), scheme, n, alias if scheme == "weighted" else None)
    for index, found in enumerate(compiled_counts(batches, 4, key)):
        (rows,), (scale,) = batches.draw(key, 1, index)
        np.testing.assert_allclose(found, np.bincount(rows, scale, n), rtol=1e-12)
        assert scheme != "subset" or len(set(rows)) == batches.size


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("n", [FEW_ROWS, FEW_ROWS + 1])
def test_rows_with_replacement_either_side_of_one_word_a_row(n):
    batches = Batches(5001, "replacement", n)
    (rows,), (scale,) = batches.draw(1, 1, 2)
    np.testing.assert_allclose(compiled_counts(batches, 3)[2], np.bincount(rows, scale, n))
    assert stats.kstest(rows / n, "uniform").pvalue > 1e-3


@pytest.mark.parametrize(("n", "size"), [(5, 2), (64, 8), (101, 31)])
def test_subsets_hold_every_pair_equally_often(n, size):
    steps = 40_000
    used = compiled_counts(Batches(size, "subset", n), steps) > 0
    pairs = (used.T.astype(float) @ used)[np.triu_indices(n, 1)]
    law = stats.binom(steps, size * (size - 1) / (n * (n - 1)))
    assert np.abs(pairs - law.mean()).max() < 4.8 * law.std()


@given(st.lists(st.floats(1e-9, 1e3), min_size=1, max_size=200))
def test_alias_table_reproduces_its_probabilities(sizes):
    p = np.array(sizes) / sum(sizes)
    table = alias_table(p)
    own = np.minimum(table["threshold"], 1)
    np.testing.assert_allclose(
        (own + np.bincount(table["other"], 1 - own, len(p))) / len(p), p, atol=1e-13
    )
    np.testing.assert_allclose(table["scale"], 1 / np.c_[p, p[table["other"]]])


@given(bits=st.integers(0, 2**64 - 1), n=st.integers(1, 2**47))
def test_row_numbers_are_64_bit(bits, n):
    row, _ = _below(np.array([[bits % 2**32, bits >> 32]], np.uint32), n)
    assert row[0] == bits * n >> 64


def test_a_permutation_of_ten_billion_rows_needs_no_table():
    rows = Batches(5000, "subset", 10**10).draw(0, 1, 0)[0][0]
    assert len(set(rows)) == 5000
    assert stats.kstest(rows / 1e10, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("family", ["student_t", "negative_binomial"])
def test_estimates_are_unbiased_when_the_batch_does_not_divide_the_rows(family, scheme, order):
    model = sgmc.GLM(*regression(family, 103), family, weights=np.arange(103) / 50)
    fit = model._density.laplace(map)
    batches = prepare_batches(model._density, sgmc.Minibatch(10, scheme, order), fit, map)
    x = fit.metric.to_target(np.full((1, 4), 1.5))
    g = estimates(model, batches, np.repeat(x, 32 * 1000, axis=0))
    assert_mean(g.reshape(32, 1000, 4), model._density.gradient(x)[0])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_control_variate_leaves_an_error_of_the_next_order(family, backend):
    model = sgmc.GLM(*regression(family), family)
    fit = model._density.laplace(map)
    for order in (1, 2):
        batches = prepare_batches(model._density, sgmc.Minibatch(9, "subset", order), fit, map)
        points = [fit.metric.to_target(np.full((1, model.dim), move)) for move in (0.02, 0.01)]
        far, near = (
            estimates(model, batches, x, backend) - model._density.gradient(x) for x in points
        )
        assert np.linalg.norm(far) / np.linalg.norm(near) == pytest.approx(2**order, rel=0.05)


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("scheme", ["shuffle", "replacement"])
@settings(max_examples=15)
@given(n=st.integers(1, 400), size=st.integers(1, 135), key=st.integers(0, 2**64 - 1))
def test_batches_drawn_ahead_are_the_ones_stated_in_python(scheme, n, size, key):
    batches = Batches(min(size, n), scheme, n)
    counts = compiled_counts(batches, 600 // batches.size, key)
    for index in range(len(counts) - 1, 0, -max(1, len(counts) // 12)):
        (rows,), (scale,) = batches.draw(key, 1, index)
        np.testing.assert_allclose(counts[index], np.bincount(rows, scale, n), rtol=1e-12)


@pytest.mark.usefixtures("isa")
@given(n=st.integers(1, 3000), size=st.integers(1, 300), spread=st.sampled_from([0, 1, 8]))
def test_compiled_rows_from_cumulative_sums_are_the_ones_stated_in_python(n, size, spread):
    sizes = np.random.default_rng(n).lognormal(0, spread, n)
    batches = Batches(size, "weighted", n, cumulative=Cumulative.of(sizes))
    for index, found in enumerate(compiled_counts(batches, 3, n)):
        (rows,), (scale,) = batches.draw(n, 1, index)
        np.testing.assert_allclose(found, np.bincount(rows, scale, n), rtol=1e-12)


def test_cumulative_sums_draw_rows_in_proportion_to_their_sizes():
    sizes = np.random.default_rng(0).lognormal(0, 1, 200)
    batches = Batches(100_000, "weighted", 200, cumulative=Cumulative.of(sizes.copy()))
    (rows,), (scale,) = batches.draw(0, 1, 0)
    expected = batches.size * sizes / sizes.sum()
    assert stats.chisquare(np.bincount(rows, minlength=200), expected).pvalue > 1e-3
    np.testing.assert_allclose(scale, 1 / expected[rows], rtol=1e-9)
