"""The Python inside a formula, as syntax trees in which the table's columns are marked."""

import ast
import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import NamedTuple

from .functions import NAMESPACE

# A name in backticks, a string, a word, or any other character.
PIECE = re.compile(r"""`[^`]*`|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%in%|[\w.]+|.""", re.DOTALL)
COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Code(NamedTuple):
    """One factor. In its `tree`, a column is a Name in backticks, which no other name can be."""

    label: str
    tree: ast.expr


def column_code(name: str) -> Code:
    return Code(name, ast.Name(f"`{name}`", ast.Load()))


def column_of(node: ast.AST) -> str | None:
    return node.id[1:-1] if isinstance(node, ast.Name) and node.id[0] == "`" else None


def columns_in(tree: ast.AST) -> set[str]:
    return {name for node in ast.walk(tree) if (name := column_of(node)) is not None}


def read_code(text: str, columns: Collection[str]) -> Code:
    pieces, aliases = PIECE.findall(text), {}
    for i, piece in enumerate(pieces):
        name, rest = _awkward_name(piece, pieces[i + 1 : i + 2] == ["("], columns)
        if name is not None:
            aliases[f"_column_{i}_"] = f"`{name}`"
            pieces[i] = f" _column_{i}_ {rest}"
    tree = ast.parse(f"({''.join(pieces)})", mode="eval").body
    for node in _names(tree):
        node.id = aliases.get(node.id, node.id)
    label, spared = ast.unparse(tree), set(_not_columns(tree))
    for node in _names(tree):
        if node.id in columns and node not in spared:
            node.id = f"`{node.id}`"
    return Code(label, _Unquote().visit(tree))


def _awkward_name(piece: str, called: bool, columns: Collection[str]) -> tuple[str | None, str]:
    """The column that a piece begins with, if Python would misread its name; and what follows."""
    if len(piece) > 1 and piece[0] == "`":
        return piece[1:-1], ""
    parts = piece.split(".") if piece[0].isidentifier() else []
    for n in range(len(parts) - called, 0, -1):
        # Python takes Solar.R for an attribute, and turns the micro sign into a Greek letter.
        name = ".".join(parts[:n])
        if name in columns and (n > 1 or not unicodedata.is_normalized("NFKC", name)):
            return name, piece[len(name) :]
    return None, piece


def _names(tree: ast.AST) -> list[ast.Name]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Name)]


def _not_columns(tree: ast.AST) -> Iterator[ast.AST]:
    """The names that their place shows to be something else, even if a column has the same name."""
    # pd.isna() and np.abs() can only be methods of columns.
    methods = {n.func for n in ast.walk(tree) if isinstance(n, ast.Call) and not n.args}
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("C") as function, arguments, keywords):
                yield function
                contrasts = [*arguments[1:], *(k.value for k in keywords if k.arg == "contrasts")]
                yield from (given for given in contrasts if ast.unparse(given) in NAMESPACE)
            case ast.Call(ast.Name() as function):
                yield function
            case ast.Call(ast.Attribute(attr="astype"), [kind]):
                yield kind
            case ast.Attribute(ast.Name("np" | "pd" | "contr") as module, member):
                is_method = node in methods and module.id != "contr"
                if hasattr(NAMESPACE[module.id], member) and not is_method:
                    yield module
            case ast.Lambda(arguments, body):
                bound = {argument.arg for argument in arguments.args}
                yield from (name for name in _names(body) if name.id in bound)
            case _ if isinstance(node, COMPREHENSIONS):
                bound = {name.id for loop in node.generators for name in _names(loop.target)}
                outside = _names(node.generators[0].iter)
                yield from (n for n in _names(node) if n.id in bound and n not in outside)


class _Unquote(ast.NodeTransformer):
    """I(x) and Q('x') only shield their contents from the formula's own syntax."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match self.generic_visit(node):
            case ast.Call(ast.Name("I"), [inner], []):
                return inner
            case ast.Call(ast.Name("Q"), [ast.Constant(name)], []):
                return column_code(str(name)).tree
        return node


def gaps_handled(tree: ast.AST) -> set[str | None]:
    """The columns whose gaps the code fills in or asks about."""
    tests = {"isna", "isnull", "notna", "notnull"}
    handled = set()
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(owner, method), arguments):
                if method in {"fillna", *tests}:
                    handled.add(column_of(owner))
                if method in {"nan_to_num", "isnan", *tests} and arguments:
                    handled.add(column_of(arguments[0]))
    return handled
