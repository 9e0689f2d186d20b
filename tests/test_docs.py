"""The code in the README and the docs runs, and raises no warning."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [
    "README.md",
    *(f"docs/{n}.md" for n in ("regressions", "samplers", "tuning", "diagnostics")),
]


@pytest.mark.parametrize("page", PAGES)
def test_page(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        exec(block, names)
    plt.close("all")
    assert names["trace"].draws.size
    assert not names["trace"].warnings
