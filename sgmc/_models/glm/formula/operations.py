"""The operations in a factor's syntax tree: what each needs, which work by row, and running one.

Only those listed here are trusted on new rows. An operator goes by its class in `ast`, and a
method or attribute by its name after a dot.
"""

import ast
import copy
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from sgmc._data.tables import read_column

from .column_types import View, as_fractions, as_series, dtype_kind
from .functions import NAMESPACE, STATEFUL, Data, Function, TransformState
from .parsing import column_of, columns_in


def _named(prefix: str, names: str) -> set[str]:
    return {prefix + name for name in names.split()}


# Where the last digits of a long integer can decide the whole result.
NEEDS_DIGITS = (
    _named("", "Add Sub Mod FloorDiv pd.Categorical")
    | _named(".", "add radd sub rsub subtract mod rmod floordiv rfloordiv astype")
    | _named("np.", "add subtract mod remainder fmod floor_divide")
)
# Where the last bit of a decimal can do so.
ROUNDING = _named("", "Mod FloorDiv .mod .floordiv") | _named(
    "np.", "mod remainder floor_divide floor ceil trunc sign"
)
ARITHMETIC = (NEEDS_DIGITS - {"pd.Categorical", ".astype"}) | (
    _named("", "Mult Div Pow USub UAdd pow")
    | _named(".", "mul rmul multiply div rdiv divide truediv rtruediv pow rpow")
    | _named("np.", "multiply power square negative")
)
LOGIC = _named("", "BitAnd BitOr BitXor Invert LShift RShift") | _named(
    "np.", "logical_and logical_or logical_xor logical_not bitwise_and bitwise_or invert gcd lcm"
)
EQUALITY = _named("", "Eq NotEq .eq .ne np.equal np.not_equal")
ORDERING = _named("", "Lt LtE Gt GtE .lt .le .gt .ge .between") | _named(
    "np.", "less less_equal greater greater_equal"
)
# Their result is one of their operands' values, so it keeps the operands' type.
SELECTING = _named(".", "fillna where mask shift") | _named("np.", "where")
EXTREMES = _named("", "min max .min .max .clip .cummin .cummax .rank np.minimum np.maximum")
# They look values up, or hand them to other code.
NEEDS_TYPE = _named("", "for [] .isin .map .apply np.isin pd.to_datetime pd.to_timedelta")

# Row by row, if each operand is a column or a single value. So is any NumPy ufunc.
ELEMENTWISE = (ARITHMETIC | LOGIC | EQUALITY | ORDERING | SELECTING) - {".shift"} | (
    _named("", "abs round exp10 cbind List Tuple")
    | _named(
        ".", "abs round clip isna isnull notna notnull combine_first combine str.cat str.repeat"
    )
    | _named("np.", "clip round around fix nan_to_num isclose sinc real i0")
    | _named("np.", "zeros_like ones_like full_like")
    | _named("pd.", "isna isnull notna notnull")
)
# Row by row in their first operand, if the others are the same for every row.
MAPPING = {*STATEFUL} | (
    _named("", "for hashed list")
    | _named(".", "astype isin map apply replace values array to_numpy tolist to_list copy codes")
    | _named(".", "rename infer_objects convert_dtypes")
    | _named("np.", "isin digitize interp vander array asarray float64 float32 int64 int32")
    | _named("pd.", "Series Categorical DatetimeIndex to_numeric to_timedelta")
)
MAPPING_SECOND = _named("np.", "polyval searchsorted")
# Row by row across a list of columns.
COMBINING = _named("", "sum np.c_[]") | _named(
    "np.", "select column_stack sum mean min max maximum.reduce minimum.reduce"
)
ACCESSORS = ("str", "dt", "cat")
NOT_BY_ROW = _named(".str.", "cat repeat get_dummies extractall")
KEYWORDS_NOT_BY_ROW = {None, "method", "limit", "by_row", "index", "ambiguous", "out"}
# They give a few numbers that describe a whole column.
QUANTILES = _named("", ".quantile np.quantile np.percentile np.nanquantile np.nanpercentile")


class Operation(NamedTuple):
    """`keywords` name the last operands. `template` is the node, with _i for operand i."""

    name: str
    operands: list[ast.expr]
    keywords: list[str | None]
    template: ast.expr

    @property
    def is_elementwise(self) -> bool:
        vectorised = self.name.startswith(("np.vectorize(", "np.char.", "np.strings."))
        return self.name in ELEMENTWISE or vectorised or self.is_ufunc

    @property
    def is_ufunc(self) -> bool:
        owner, _, member = self.name.rpartition(".")
        found = getattr(np, member, None) if owner == "np" else NAMESPACE.get(self.name)
        return isinstance(found, np.ufunc) and found.signature is None

    def view(self, wanted: View) -> View:
        """How it must see its operands, for its result to be seen as `wanted`."""
        if self.name.startswith(".cat."):
            return View.CATEGORICAL
        if self.name in ORDERING:
            return View.ORDERED
        if self.name in SELECTING | EXTREMES:
            return wanted
        converts = self.name == ".astype" and ast.unparse(self.operands[-1]) != "'category'"
        if converts or self.name in LOGIC | EQUALITY | NEEDS_TYPE:
            return View.EXACT
        return min(wanted, View.EXACT)

    def call(self, state: TransformState, data: list[Data]) -> Data:
        operands = {f"_{i}": operand for i, operand in enumerate(data)}
        stateful = {"_function": STATEFUL.get(self.name), "_state": state}
        return run(self.template, stateful | operands)


def run(tree: ast.expr, names: dict[str, Data]) -> Data:
    code = compile(ast.fix_missing_locations(ast.Expression(tree)), "<formula>", "eval")
    return eval(code, NAMESPACE | names)


def operation_at(node: ast.expr) -> Operation:
    operands: list[ast.expr] = []
    keywords: list[str | None] = []

    def slot(child: ast.expr) -> ast.expr:
        if isinstance(child, ast.Starred):
            keywords.append(None)
            return ast.Starred(slot(child.value), ast.Load())
        operands.append(child)
        return ast.Name(f"_{len(operands) - 1}", ast.Load())

    def member(child: ast.expr) -> tuple[ast.expr, str]:
        """What is called or indexed: a function, or a member of an operand."""
        if not columns_in(child):
            return child, ast.unparse(child)
        if not isinstance(child, ast.Attribute):
            return slot(child), ""
        accessed = isinstance(child.value, ast.Attribute) and child.value.attr in ACCESSORS
        owner, path = member(child.value) if accessed else (slot(child.value), "")
        return ast.Attribute(owner, child.attr, ast.Load()), f"{path}.{child.attr}"

    template: ast.expr
    match node:
        case ast.Call(function, arguments, named):
            function, name = member(function)
            arguments = [slot(argument) for argument in arguments]
            named = [ast.keyword(keyword.arg, slot(keyword.value)) for keyword in named]
            keywords += [keyword.arg for keyword in named]
            if name in STATEFUL:
                function = ast.Name("_function", ast.Load())
                named.append(ast.keyword("_state", ast.Name("_state", ast.Load())))
            template = ast.Call(function, arguments, named)
        case ast.Attribute():
            template, name = member(node)
        case ast.Subscript(owner, index):
            owner, name = member(owner)
            template, name = ast.Subscript(owner, slot(index), ast.Load()), f"{name}[]"
        case ast.BinOp(left, operator, right):
            template, name = ast.BinOp(slot(left), operator, slot(right)), type(operator).__name__
        case ast.UnaryOp(sign, operand):
            template, name = ast.UnaryOp(sign, slot(operand)), type(sign).__name__
        case ast.Compare(left, [test], [right]):
            template, name = ast.Compare(slot(left), [test], [slot(right)]), type(test).__name__
        case ast.List(items) | ast.Tuple(items):
            template = type(node)([slot(item) for item in items], ast.Load())
            name = type(node).__name__
        case ast.ListComp(item, [ast.comprehension(target, source, [])]) if not columns_in(item):
            loop = ast.comprehension(target, slot(source), [], 0)
            template, name = ast.ListComp(item, [loop]), "for"
        case _:
            template, name = copy.deepcopy(node), "?"
            for inner in ast.walk(template):
                if isinstance(inner, ast.Name) and column_of(inner) is not None:
                    inner.id = ast.unparse(slot(copy.copy(inner)))
    return Operation(name, operands, keywords, template)


def compute(operation: Operation, data: list[Data], state: TransformState) -> Data:
    """Run an operation so that it gives the mathematical value, whatever its operands' types.

    NumPy adds bools as "or", takes their square root in float16, and lets integers wrap around.
    """
    name, function = operation.name, partial(operation.call, state)
    kinds = {dtype_kind(operand) for operand in data}
    if name == "BitXor" and kinds != {"b"}:
        raise TypeError("^ is for True and False. Write ** for a power.")
    if name == "Invert" and kinds != {"b"}:
        raise TypeError("~ is for True and False. For numbers, write x == 0.")
    if any(map(_has_fractions, data)):
        if name in ARITHMETIC | EQUALITY | ORDERING | SELECTING:
            data = [as_fractions(v) if dtype_kind(v) in "fO" else v for v in data]
        else:
            data = [v.astype(float) if _has_fractions(v) else v for v in data]
    if name in ARITHMETIC:
        try:
            result = _arithmetic(operation, function, data)
        except ZeroDivisionError:  # which floats answer with infinity
            result = function([_unboxed(operand) for operand in data])
    elif name in LOGIC | EQUALITY | ORDERING | EXTREMES:
        result = function(data)
    elif operation.is_ufunc:
        result = function([_widened(v) if dtype_kind(v) in "biu" else _unboxed(v) for v in data])
    elif name in (*STATEFUL, "exp10", "np.vander") and not name.startswith("pd."):
        first = data[0].astype(float) if dtype_kind(data[0]) in "biu" else _unboxed(data[0])
        result = function([first, *data[1:]])
    else:
        result = function(data)
    if name == "for":
        result = pd.Series(result)
    return result if name == ".astype" else _as_numpy_types(result)


def _arithmetic(operation: Operation, function: Function, data: list[Data]) -> Data:
    # A column of bools counts as any other column of whole numbers does.
    data = [
        operand.astype(float) if dtype_kind(operand) == "b" and column_of(node) else operand
        for node, operand in zip(operation.operands, data, strict=True)
    ]
    if operation.name == "Mult" and all(dtype_kind(operand) == "b" for operand in data):
        return function(data)
    data = [_widened(operand) for operand in data]
    if not all(dtype_kind(operand) == "i" for operand in data):
        return function(data)
    # Floats show whether the result is whole, and whether int64 can hold it.
    estimate = function([operand * 1.0 for operand in data])
    if not np.all(np.isfinite(estimate) & (estimate % 1 == 0)):
        return estimate
    if all(np.all(abs(operand * 1.0) < 2**62) for operand in [estimate, *data]):
        negative_power = "pow" in operation.name.lower() and any(np.any(v < 0) for v in data)
        if not negative_power:
            return function(data)
    # Python's own integers have no limit.
    return function([v.astype(object) if np.ndim(v) else int(v) for v in data])


def _widened(data: Data) -> Data:
    if not hasattr(data, "astype") or dtype_kind(data) not in "biuf":
        return data
    return data.astype(float if dtype_kind(data) == "f" else np.int64)


def _unboxed(data: Data) -> Data:
    """Python's own numbers as floats, since NumPy's functions have no loops for them."""
    if dtype_kind(data) == "O" and np.ndim(data) == 1 and read_column("", data).is_numeric:
        return data.astype(float)
    return data


def _has_fractions(data: Data) -> bool:
    return dtype_kind(data) == "O" and np.ndim(data) == 1 and Fraction in set(map(type, data))


def _as_numpy_types(result: Data) -> Data:
    """Numbers and bools that pandas left boxed or nullable, in NumPy's types."""
    if not isinstance(result, pd.Series) or isinstance(result.dtype, pd.CategoricalDtype):
        return result
    nullable = dtype_kind(result) in "biuf" and not isinstance(result.dtype, np.dtype)
    if nullable or (result.dtype == object and not isinstance(next(iter(result), ""), str | list)):
        column = read_column("A term", result)
        if column.is_numeric and not column.missing.all():
            return as_series(column, View.EXACT).set_axis(result.index)
    return result
