"""Text that would become categories by mistake."""

import io

import pandas as pd
import pytest

import sgmc


def from_csv(labels):
    text = "\n".join(["v,y", *(f'"{v}",{i % 2}' for i, v in enumerate(labels * 4))])
    return sgmc.GLM.from_formula("y ~ v", pd.read_csv(io.StringIO(text)))


@pytest.mark.parametrize(
    "odd",
    ["F ", "f", "Cafe\u0301", "\uff35\uff2b", "UK\u200b", "UK.", "U K", "<b>UK</b>", "'UK'", " "],
)
def test_lookalike_and_blank_labels_are_named(odd):
    labels = ["F", "Caf\u00e9", "UK", odd]
    with pytest.warns(sgmc.SamplingWarning, match=r"Column 'v' has the (levels|blank)"):
        from_csv(labels)
    with pytest.raises(ValueError, match=r"Column 'v' has the (labels|blank)"):
        sgmc.GLM.from_formula("v ~ 1", {"v": labels}, "softmax")
    table = {"v": labels, "y": [0, 1, 0, 1]}
    assert sgmc.GLM.from_formula(f"y ~ C(v, levels={labels!r})", table).dim == 4


@pytest.mark.parametrize(
    "labels",
    [
        [f"{i} kg" for i in range(20)],
        [f"{i / 2}m²" for i in range(20)],
        [f"{i} {'kg' if i % 2 else 'lb'}" for i in range(20)],
        [*range(10), *(f"{i} years" for i in range(10, 20))],
        [f"USD {i}" for i in range(5)],
        [f"\u2212{i}" for i in range(5)],
        ["0", "1", "?", "-"],
        ["<0.1", "0.2", "0.3", "0.4"],
        ["<1", *range(1, 60)],
        ["5 Jan 2020", "6 Jan 2020", "?"],
    ],
)
def test_numbers_and_dates_as_text_are_refused(labels):
    with pytest.raises(ValueError, match=r"Column 'v' holds (numbers|dates).*C\(v\)"):
        from_csv(labels)


def test_a_few_amounts_may_be_categories():
    with pytest.warns(sgmc.SamplingWarning, match="'v' holds numbers with a unit"):
        assert from_csv(["10 mg", "20 mg", "40 mg"]).dim == 3


@pytest.mark.parametrize(
    "labels",
    [
        ["0", "1", "2", "3+"],
        ["1", "2", "3", "4 or more", "?"],
        ["<5", "5", "6", "7-9", "10+"],
        ["< 1 year", "1 year", "2 years", "3 years", "10+ years"],
        ["1st", "2nd", "3rd", "Crew"],
        ["1a", "1b", "2a", "2b"],
        ["36 months", "60 months"],
        ["A", "A+", "A-", "*", "**"],
    ],
)
def test_ordinary_factors_pass_in_silence(labels):
    assert from_csv(labels).dim == len(labels)
