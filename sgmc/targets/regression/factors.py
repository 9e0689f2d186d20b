"""Spotting columns that would become categories by mistake."""

import re
from typing import Any

from ...validation import listing

NUMBER_AS_TEXT = re.compile(r"[-+(\s$€£¥]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[\s%$€£¥)]*")
DATE_AS_TEXT = re.compile(r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?)([ T]\d.*)?")
# With more levels than this, the design is built sparse, and a bare column is taken for an id.
MANY_LEVELS = 1000


def check_levels(label: str, name: str, levels: list[Any], rows: int, declared: bool) -> list[str]:
    """Returns any warnings. `declared`: C() or the column's type says that these are categories."""
    wrapped = f"C({name})" if name.isidentifier() or label == name else f"C(`{name}`)"
    numeric = [] if declared else [v for v in levels if NUMBER_AS_TEXT.fullmatch(str(v))]
    if 2 * len(numeric) > len(levels):
        odd = [level for level in levels if not NUMBER_AS_TEXT.fullmatch(str(level))]
        raise ValueError(
            f"{label} holds numbers as text, such as {listing(numeric[:2] + odd[:2])}. Convert it "
            f"to numbers, or write {wrapped} if they are categories."
        )
    if not declared and all(isinstance(v, str) and DATE_AS_TEXT.fullmatch(v) for v in levels):
        raise ValueError(
            f"{label} holds dates as text, such as {listing(levels[:2])}. Convert it to dates or "
            f"numbers, or write {wrapped} if they are categories."
        )
    if len(levels) > max(10, rows / 2) or (not declared and len(levels) > MANY_LEVELS):
        raise ValueError(
            f"{label} has {len(levels):,} different values in {rows:,} rows, like an id, and each "
            "would get a coefficient. Leave it out"
            + (f", or write {wrapped} if that is meant." if 2 * len(levels) <= rows else ".")
        )
    if pair := near_duplicates(levels):
        return [
            f"{label} has the levels {listing(pair)}, which differ only in case or spaces, and "
            "each gets a coefficient. Clean the column if they are the same."
        ]
    return []


def near_duplicates(labels: list[Any]) -> tuple[str, str] | None:
    seen: dict[str, str] = {}
    for label in labels:
        # Single letters are often codes, where case does count.
        if isinstance(label, str) and len(label) > 1:
            first = seen.setdefault(" ".join(label.casefold().split()), label)
            if first != label:
                return first, label
    return None
