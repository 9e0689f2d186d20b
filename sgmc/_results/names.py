"""Which coordinates a caller's names stand for, and which few to show of very many."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from sgmc._core import Density
from sgmc._core.parameters import spans
from sgmc._core.validation import listing

Names = str | Sequence[str] | None
# A level or an index, which ends a factor of a term. A level may itself hold brackets.
LEVEL = re.compile(r"\[.*?\](?=:|\Z)", re.DOTALL)
# A factor or a block of more rows is wide, and is shown by its first few.
MOST_LEVELS, FIRST_LEVELS = 12, 3


def listed(names: Names) -> list[str]:
    if names is None:
        return []
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    return [str(names)] if is_one else [str(name) for name in names]


def coordinates(wanted: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """For each name that is wanted, the places in `names` that it stands for."""
    # A search for each would take the square of the time.
    known = {name: j for j, name in enumerate(names)} if len(wanted) > 16 else None
    groups = []
    for name in wanted:
        if name in (known or names):
            groups.append([known[name] if known else names.index(name)])
        elif members := members_of(name, names):
            groups.append(members)
        else:
            raise unknown(name, list(dict.fromkeys(LEVEL.sub("", own) for own in names)), names)
    return groups


def named_places(density: Density, wanted: Sequence[str]) -> list[Sequence[int]]:
    """As `coordinates`, or with none wanted all but the vectors that have labels, which are long.

    Such a vector is named as a whole, or by its axis. A label may be any text.
    """
    names = density.names
    shapes = density.parameters.shapes if density.axes else density.shapes or {}
    at = {name: range(s.start, s.stop) for name, s in spans(shapes).items()}
    if not density.axes:
        rest = iter(coordinates([name for name in wanted if name not in at], names))
        return [at[name] if name in at else next(rest) for name in wanted] or [range(len(names))]
    plain = [j for name in at if name not in density.axes for j in at[name]]
    plain_names = [names[j] for j in plain]
    found: dict[str, list[Sequence[int]]] = {}
    for name in wanted:
        if name in at:
            found[name] = [at[name]]
        elif any(name in own for own in plain_names) and (members := members_of(name, plain_names)):
            found[name] = [[plain[j] for j in members]]
        elif name in density.axes.values():
            found[name] = [at[own] for own, axis in density.axes.items() if axis == name]
    others = iter(coordinates([name for name in wanted if name not in found], names))
    return [group for name in wanted for group in found.get(name) or [next(others)]] or [plain]


def members_of(name: str, names: Sequence[str]) -> list[int]:
    """The places of a shaped parameter or a factor, or else of its coefficients in softmax's
    classes, or else of an interaction's cells, or else of a subtree's leaves."""
    escaped, candidates = re.escape(name), [(j, own) for j, own in enumerate(names) if name in own]
    term = rf"({escaped}|C\({escaped}(, .*)?\))(\[.*\])?"
    for pattern in (term, f"[^:]*:{term}"):
        matches = re.compile(pattern, re.DOTALL).fullmatch
        if found := [j for j, own in candidates if matches(own) and "]:" not in own]:
            return found
    cells = [j for j, own in enumerate(names) if LEVEL.sub("", own) == name]
    return cells or [j for j, own in candidates if own.startswith(f"{name}.")]


def unknown(name: str, known: Sequence[str], others: Sequence[str] = ()) -> KeyError:
    """The error for a name, which suggests near ones among `known`, or failing that `others`."""
    for names in (others, known) if "[" in name else (known, others):
        if near := [own for own in names if name in own] or difflib.get_close_matches(name, names):
            return KeyError(f"There is no parameter {name!r}. Did you mean {listing(near)}?")
    return KeyError(f"There is no parameter {name!r}. There are {listing(known)}.")


def representatives(names: Sequence[str], most: int) -> list[int]:
    """The places of up to `most` names: the first few of every term, and then the rest of those
    that are not wide. Names that differ only in their digits, as x0 and x1 do, count as a term."""
    terms = [LEVEL.sub("[]", name) for name in names]
    sizes, seen, ranks = Counter(terms), Counter[str](), {}
    for j, term in enumerate(terms):
        family = term if "[]" in term else re.sub(r"\d+", "0", term)
        if seen[family] < FIRST_LEVELS or sizes[term] <= MOST_LEVELS:
            ranks[j] = min(seen[family], FIRST_LEVELS)
        seen[family] += 1
    if ranks.get(len(names) - 1) == 0:
        # A model's scale comes last, and must not be crowded out.
        ranks[len(names) - 1] = -1
    return sorted(sorted(ranks, key=ranks.__getitem__)[:most])
