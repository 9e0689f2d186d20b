"""The C compiler behind SymPy targets, and the cache of its builds."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy as sp

import sgmc

x = sp.Symbol("x")
WELL = 2 * x**2 - x**4
SHORT = {"draws": 20, "warmup": 0, "seed": 0, "check": False}


def test_the_cache(tmp_path, monkeypatch):
    def run(_=None):
        return sgmc.sample(sgmc.Target.from_sympy(WELL, x), sgmc.SGLD(0.01), **SHORT).draws

    monkeypatch.setenv("SGMC_CACHE_DIR", str(tmp_path))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(run, range(2))
    (built,) = tmp_path.glob("*/*")
    made = built.stat().st_mtime_ns
    assert np.array_equal(first, second) and np.array_equal(first, run())
    assert built.stat().st_mtime_ns == made and built.parent.stat().st_mode & 0o777 == 0o700

    damaged = tmp_path / "other" / built.parent.name / built.name
    damaged.parent.mkdir(0o700, parents=True)
    damaged.write_text("not a library")
    monkeypatch.setenv("SGMC_CACHE_DIR", str(tmp_path / "other"))
    assert np.array_equal(first, run())
    os.chmod(damaged.parent, 0o777)
    with pytest.raises(PermissionError, match="other users can write"):
        run()


def test_with_no_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    target = sgmc.Target.from_sympy(WELL, x)
    with pytest.raises(RuntimeError, match=r"(?s)needs a C compiler.*backend='numpy'.*slower"):
        sgmc.sample(target)
    assert sgmc.sample(target, sgmc.SGLD(0.01), backend="numpy", **SHORT).draws.std() > 0
