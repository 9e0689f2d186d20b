"""Prints the requirements in pyproject.toml, one a line."""

import argparse
import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
parts = {
    "core": settings["project"]["dependencies"],
    "build": settings["build-system"]["requires"],
    **settings["project"]["optional-dependencies"],
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=["core"], help=", ".join(parts))
parser.add_argument("--lowest", action="store_true", help="pin each to its lower bound")
arguments = parser.parse_args()
for part in arguments.parts:
    for requirement in parts[part]:
        print(requirement.replace(">=", "==") if arguments.lowest else requirement)
