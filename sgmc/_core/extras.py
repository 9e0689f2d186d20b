"""The libraries that only an extra installs."""

import importlib
from typing import Any


def optional(module: str, extra: str) -> Any:
    """Import a module that one of the extras provides."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f"This needs {error.name}. {_install_hint(extra)}") from error


def _install_hint(extra: str) -> str:
    """sgmc is in no package index, so `pip install sgmc[extra]` cannot be advised."""
    from importlib import metadata

    in_checkout = f"a checkout of sgmc, run: pip install '.[{extra}]'"
    try:
        declared = [line.partition("; ") for line in metadata.requires("sgmc") or ()]
    except metadata.PackageNotFoundError:
        return f"In {in_checkout}"
    needed = " ".join(f"'{name}'" for name, _, marker in declared if f'"{extra}"' in marker)
    return f"Run: pip install {needed}\nOr, in {in_checkout}"
