"""Plots show the draws, on new figures or on the caller's axes."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from small_fits import LINE, TABLE, short
from support import regression

import sgmc


def test_plots_show_the_draws(tmp_path):
    X, y = regression("softmax")
    model = sgmc.GLM({"$a_$": X[:, 0], "b": X[:, 1]}, y, "softmax")
    trace = sgmc.sample(
        model, sgmc.SGLD(sgmc.PolynomialDecay(0.01, 1, 0.3)), minibatch=20, seed=0, check=False
    )
    figures = [
        trace.plot_traces(),
        trace.plot_marginals("1:b"),
        trace.plot_pairs(),
        trace.plot_schedule(),
    ]
    figures.append(trace.plot_prediction(X[:, :2], row=3))
    assert [len(figure.axes) for figure in figures] == [4, 1, 10, 2, 1]
    assert np.array_equal(figures[0].axes[1].lines[2].get_ydata(), trace["1:b"][2])
    assert figures[1].axes[0].patches[0].get_x() == pytest.approx(trace["1:b"].min())
    assert np.array_equal(figures[3].axes[0].lines[0].get_ydata(), trace.stats["step_size"])
    for figure in figures:
        figure.savefig(tmp_path / "plot.png", dpi=30)
        plt.close(figure)
    with pytest.raises(KeyError, match="no parameter 'c'"):
        trace.plot_traces("c")


def test_plots_go_on_the_callers_axes():
    trace = short(sgmc.GLM.from_formula("I(hits > 1) ~ x + group", TABLE))
    figure, axes = plt.subplots(2, 4)
    drawn = [
        trace.plot_traces("x", ax=axes[0, 0]),
        trace.plot_marginals("group", ax=axes[0, 1:]),
        trace.plot_pairs(["x", "Intercept"], ax=axes[1, 0]),
        trace.plot_schedule(ax=axes[1, 1]),
        trace.plot_prediction(row=2, kind="response", seed=0, ax=axes[1, 2]),
    ]
    assert all(each is figure for each in drawn)
    assert np.array_equal(axes[0, 0].lines[1].get_ydata(), trace["x"][1])
    assert [axis.get_xlabel() for axis in axes[0, 1:]] == ["group[T.b]", "group[T.c]", ""]
    assert np.array_equal(axes[1, 0].collections[0].get_offsets()[:, 0], trace["x"].ravel())
    with pytest.raises(ValueError, match="4 panels, but ax has 1"):
        trace.plot_traces(ax=axes[1, 3])
    plt.close(figure)


@pytest.mark.parametrize(
    "formula, family, name, shown",
    [
        ("hits ~ x * C(group)", "poisson", "group", ["C(group)[T.b]", "C(group)[T.c]"]),
        ("hits ~ C(I(n > 3), Sum)", "poisson", "I(n > 3)", ["C(I(n > 3), Sum)[S.False]"]),
        ("hits ~ x * group", "poisson", "group", ["group[T.b]", "group[T.c]"]),
        ("group ~ x * C(n > 3)", "softmax", "n > 3", ["b:C(n > 3)[T.True]", "c:C(n > 3)[T.True]"]),
        ("group ~ n * x", "softmax", "x", ["b:x", "c:x"]),
    ],
)
def test_a_term_is_plotted_by_its_own_name(formula, family, name, shown):
    model = sgmc.GLM.from_formula(formula, TABLE, family)
    trace = sgmc.sample(model, sgmc.SGLD(1e-4), draws=10, seed=0, check=False)
    figure = trace.plot_marginals(name)
    assert [axis.get_xlabel() for axis in figure.axes] == shown
    plt.close(figure)


def test_a_noisy_sampler_with_no_threshold_still_plots_its_schedule():
    figure = sgmc.sample(LINE, sgmc.SGNHT(0.1), draws=20, seed=0, check=False).plot_schedule()
    assert [axis.get_ylabel() for axis in figure.axes] == ["step size"]
    plt.close(figure)
