"""The text of a formula: parsing it, finding the columns that it reads, and explaining faults."""

import re
from collections.abc import Collection
from itertools import pairwise
from typing import Any

import numpy as np

from ...validation import optional

# Besides formulaic's own: np, log, log10, log2, exp, C, I, Q, scale, center, poly, bs, cr and cc.
FUNCTIONS = {"sqrt": np.sqrt, "log1p": np.log1p, "sin": np.sin, "cos": np.cos}
# For names that other formula languages have.
INSTEAD = {
    "factor": "Write C(x) for categories.",
    "relevel": "Write C(x, Treatment('level')) to choose the reference.",
    "offset": "Give it to from_formula, as in offset='log(exposure)'.",
    "ifelse": "Write np.where.",
    **dict.fromkeys(("ns", "s"), "Write bs(x, df=4) for a spline."),
}
UNDATE = "Terms cannot stay as dates or durations: take .dt.year or .dt.days, say."
QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\""


def functions() -> dict[str, Any]:
    """What a formula may call. It sees none of the caller's variables, which could change."""
    pandas = optional("pandas", "formula")
    return {**FUNCTIONS, "pd": pandas, "cbind": lambda *both: np.column_stack(both)}


def parse_model(formula: Any, columns: Collection[str]) -> tuple[Any, Any]:
    """The terms of the response, and those of the predictors."""
    parsed = parse(formula, columns)
    if not hasattr(parsed, "lhs") or isinstance(parsed.rhs, tuple) or len(parsed.lhs) != 1:
        several = hasattr(parsed, "lhs") and len(parsed.lhs) > 1
        hint = " Write I(a / b) for arithmetic, or cbind(successes, failures) for counts of trials."
        raise ValueError(
            f"The formula must read 'response ~ predictors', not {formula!r}."
            + (_on_groups(formula) or hint * several)
        )
    tokens = optional("formulaic.parser.algos", "formula").tokenize(formula)
    for base, operator in pairwise(tokens):
        if operator.token in ("**", "^") and base.kind.value in ("name", "python") and base != ".":
            raise ValueError(
                f"In a formula, {operator} crosses terms, and leaves {base} as it is. For a "
                f"square, write I({base}**2) or poly({base}, 2)."
            )
    return parsed.lhs, parsed.rhs


def parse(text: str, columns: Collection[str]) -> Any:
    formulaic = optional("formulaic", "formula")

    def quote(found: re.Match[str]) -> str:
        """Python would read R's names, such as Solar.R, as attributes."""
        return f"`{found[1]}`" if found[1] in columns else found[0]

    quoted = re.sub(rf"{QUOTED}|(?<![\w.])([^\W\d]\w*\.[\w.]*)(?![\w.(])", quote, text)
    context = {"__formulaic_variables_available__": list(columns)}
    try:
        return formulaic.Formula(quoted, _context=context)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        # The later lines repeat the formula, with a terminal's colour codes.
        cause = str(error).partition("\n")[0]
        odd = [name for name in columns if name in text and not re.fullmatch(r"[\w.]+", name)]
        unquoted = [f" Write `{name}` in backticks." for name in odd if f"`{name}`" not in text]
        hint = _on_groups(text) or "".join(unquoted)
        raise ValueError(f"Cannot read the formula {text!r}: {cause}{hint}") from None


def _on_groups(text: str) -> str:
    grouped = "|" in re.sub(QUOTED, "", text)
    return " There are no random effects: C(group) gives each group a coefficient." * grouped


def remedy_for(error: Exception) -> str:
    """What to do about a term that formulaic could not evaluate."""
    cause = error.__cause__
    if isinstance(cause, NameError):
        return INSTEAD.get(
            str(cause.name),
            f"The table has no column {cause.name!r}, and a formula cannot see your own variables "
            "or functions. Put a constant in the text, and anything else in the table.",
        )
    hints = {
        "'xor'": "Write ** for a power.",
        "'Series' object is not callable": "A column hides a function of its name. Rename it.",
        "`extrapolation`": "For example, fit with bs(x, df=4, extrapolation='extend').",
        **dict.fromkeys(("Time64DType", "Delta64DType", "M8[", "m8["), UNDATE),
        "null values": "Each term needs a value in every row; the log of a negative has none.",
    }
    return next((hint for sign, hint in hints.items() if sign in str(error)), "")


def factors(terms: Any) -> list[Any]:
    return [factor for term in terms for factor in term.factors]


def expressions(terms: Any, name: str) -> list[str]:
    """The factors that read a column."""
    found = (str(factor.expr) for factor in factors(terms))
    return [expression for expression in found if expression == name or mentions(expression, name)]


def is_bare(expression: str, name: str) -> bool:
    return bool(re.fullmatch(_spellings(name), expression))


def is_declared(expression: str, name: str) -> bool:
    """Whether it is C(name), which declares the column's values to be categories."""
    return bool(re.match(rf"C\({_spellings(name)}[,)]", expression))


def allows_missing(terms: Any, name: str) -> bool:
    """Whether every factor that reads the column fills in its gaps, or asks where they are."""
    column = rf"(?<![\w.]){_spellings(name)}"
    pattern = rf"{column}\.(fillna|(is|not)(na|null))\(|\b(nan_to_num|isnan|isna)\({column}[,)]"
    return all(re.search(pattern, expression) for expression in expressions(terms, name))


def mentions(code: str, name: str) -> bool:
    """Whether a piece of Python in a formula reads the column, bare, in backticks or through Q."""
    if name not in code:
        return False
    quoted = re.escape(name)
    if re.search(rf"`{quoted}`|Q\(['\"]{quoted}['\"]\)", code):
        return True
    bare = re.sub(QUOTED, "", code)
    return name.isidentifier() and bool(re.search(rf"(?<![\w.]){quoted}(?![\w(]|=[^=])", bare))


def _spellings(name: str) -> str:
    quoted = re.escape(name)
    return rf"(?:{quoted}|`{quoted}`|Q\(['\"]{quoted}['\"]\)|I\({quoted}\))"
