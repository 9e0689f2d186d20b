"""The C and CUDA files that are compiled at run time."""

import re
from functools import cache
from pathlib import Path

INCLUDE = re.compile(r'^#include "(.+)"$', re.M)


def folder(name: str) -> Path:
    # A wheel has the sources inside the package, and a checkout has them beside it.
    package = Path(__file__).parents[1]
    root = package / "src_c" if (package / "src_c").is_dir() else package.parent / "src_c"
    return root / name


@cache
def read(name: str) -> str:
    return (folder("include" if name.endswith(".h") else "cuda") / name).read_text()


def joined(text: str) -> str:
    """With each of sgmc's files that it includes written in, once."""
    seen = set()

    def include(line: re.Match[str]) -> str:
        if line[1] in seen:
            return ""
        seen.add(line[1])
        return INCLUDE.sub(include, read(line[1]).replace("#pragma once", ""))

    return INCLUDE.sub(include, text)
