"""Generated C to a loaded library, through the system's compiler and a cache for each user."""

import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from sgmc import _native
from sgmc._core.extras import optional
from sgmc._native.instruction_sets import FLAGS, ISA_FLAGS
from sgmc._native.sources import joined

# A second, narrower vector loop for the remainder lengthens GCC's work. It pays only where the
# usual four chains do not fill a vector. Clang ignores this.
REMAINDER_LOOP = {"baseline": 0, "avx2": 0, "avx512": 1}
# Inlining and vectorising take time that grows faster than the code: half a minute for 600 calls.
# Each function is inlined twice, with its value and without.
MOST_CALLS, MOST_LINES = 100, 3000
LONG_CODE = ("-O1", "-DSGMC_LONG_CODE")
ALTERNATIVE = "Or sample with backend='numpy', which needs no compiler and is slower."


def load(code: str, dtype: type, **sizes: int) -> ctypes.CDLL:
    """The loops of sweeps.h around some generated functions."""
    compiler = tuple(shlex.split(os.environ.get("CC") or "cc"))
    command = [*compiler, *FLAGS, *ISA_FLAGS[_native.isa], "-shared", "-fPIC"]
    command += ["--param", f"vect-epilogues-nomask={REMAINDER_LOOP[_native.isa]}"]
    command += [f"-DSGMC_{dtype.__name__.upper()}"]
    command += [f"-D{name}={size}" for name, size in sizes.items()]
    if code.count("sgmc_op_") > MOST_CALLS or code.count("\n") > MOST_LINES:
        command += LONG_CODE
    source = joined(f'#include "expression.h"\n{code}#include "sweeps.h"\n')
    identity = repr((source, command, _version(compiler), os.uname().machine))
    path = _folder() / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.so"
    with suppress(OSError):
        return ctypes.CDLL(str(path))
    # Processes that race each build their own, and the rename shows only whole files.
    with tempfile.TemporaryDirectory(dir=path.parent) as private:
        built = Path(private, path.name)
        _run([*command, "-x", "c", "-", "-o", str(built), "-lm"], source)
        built.replace(path)
    return ctypes.CDLL(str(path))


@cache
def _version(compiler: tuple[str, ...]) -> str:
    return _run([*compiler, "--version"], "")


def _run(command: list[str], source: str) -> str:
    try:
        return subprocess.run(
            command, input=source, capture_output=True, text=True, errors="replace", check=True
        ).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        output = (getattr(error, "stderr", None) or str(error)).strip()[-2000:]
        raise RuntimeError(
            f"A SymPy expression needs a C compiler, and running {command[0]!r} failed:\n{output}\n"
            f"Install GCC or Clang, or set CC to one. {ALTERNATIVE}"
        ) from error


def _folder() -> Path:
    """Whoever can write here can run code in this process, so only its user may."""
    chosen = os.environ.get("SGMC_CACHE_DIR")
    base = Path(chosen) if chosen else optional("platformdirs", "symbolic").user_cache_path("sgmc")
    folder = base.absolute() / f"builds-{os.getuid()}"
    remedy = f"Set SGMC_CACHE_DIR to a folder of your own. {ALTERNATIVE}"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"sgmc cannot keep its builds in {folder} ({error}). {remedy}") from error
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(
            f"sgmc will not load code from {folder}, which other users can write to. Remove it. "
            f"{remedy}"
        )
    return folder
