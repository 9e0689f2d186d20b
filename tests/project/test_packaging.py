"""The wheel, the public header, and what `import sgmc` loads."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from support import assert_mean

import sgmc

ROOT = Path(__file__).parents[2]
USE_EXAMPLE = """
import json, banana, sgmc
trace = sgmc.sample(banana.target(0.3), chains=32, seed=0, check=False)
chain = sgmc.Chain(banana.target(0.3), chains=32, seed=0)
print(json.dumps({
    "file": sgmc.__file__,
    "names": trace.names,
    "sampled": [trace.draws.mean(axis=1).tolist(), (trace.draws**2).mean(axis=1).tolist()],
    "driven": banana.moments(chain, 1000),
}))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_another_package_builds_against_the_wheel_and_samples_its_c_target(tmp_path):
    source, example, site = (tmp_path / name for name in ("source", "example", "site"))
    litter = shutil.ignore_patterns("__pycache__", "build", "*.egg-info")
    shutil.copytree(Path(sgmc.__file__).parent, source / "sgmc", ignore=litter)
    shutil.copytree(ROOT / "src_c", source / "src_c")
    shutil.copytree(ROOT / "examples" / "banana", example, ignore=litter)
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    # The wheel takes the modules that are under test, so nothing is compiled twice.
    env = {**os.environ, "PYTHONPATH": str(site), "SGMC_PREBUILT": "1", "CFLAGS": "-O0"}
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    run(sys.executable, "-c", build, env=env, cwd=source)
    install = "install", "--no-index", "--no-deps", "--no-compile", "--target", site
    run(sys.executable, "-m", "pip", *install, *source.glob("dist/*.whl"))
    for name in ("__init__.pxd", "include/sgmc.h", "src_c/cuda/resident.cu", "py.typed"):
        assert (site / "sgmc" / name).is_file()

    run(sys.executable, "setup.py", "build_ext", "--inplace", env=env, cwd=example)
    found = json.loads(run(sys.executable, "-c", USE_EXAMPLE, env=env, cwd=example))
    assert Path(found["file"]).is_relative_to(site)
    assert found["names"] == ["x", "y"]
    means, squares = np.array(found["sampled"])[:, :, None]
    assert_mean(means, [0, 0.3])
    assert_mean(squares, [1, 1 + 3 * 0.3**2])
    np.testing.assert_allclose(found["driven"], np.mean(found["sampled"], axis=1), atol=1e-12)


# Nothing in this list may ever change: extensions that are already compiled depend on it.
FROZEN = {
    "sgmc_request": "lanes x gradient log_density noise batch rows row_scale scratch key chain "
    "index",
    "sgmc_target": "version has_log_density dim max_lanes scratch_bytes n_rows names data evaluate "
    "scalar_gradient",
    "sgmc_api": "wrap open close chains dim advance",
}


@pytest.mark.parametrize(
    "compiler",
    [("cc", "-xc", "-std=c99", "-DSGMC_FLOAT32"), ("c++", "-xc++", "-std=c++11")],
    ids=["c", "c++"],
)
def test_the_header_stands_alone_and_keeps_its_layout(compiler):
    offsets = [("sgmc_target", "real_bytes", 4), ("sgmc_target", "noisy", 12)]
    for struct, fields in FROZEN.items():
        offsets += [(struct, field, 8 * i) for i, field in enumerate(fields.split())]
    text = '#include <Python.h>\n#include <stddef.h>\n#include "sgmc.h"\n' + "".join(
        f"typedef char {struct}_{field}[offsetof({struct}, {field}) == {offset} ? 1 : -1];\n"
        for struct, field, offset in offsets
    )
    folders = "-I", sgmc.get_include(), "-isystem", sysconfig.get_path("include")
    strict = "-fsyntax-only", "-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror"
    run(*compiler, *strict, *folders, "-", input=text)


def test_import_loads_no_library_but_numpy():
    script = """
import sys, numpy.typing
before = set(sys.modules)
import sgmc
new = [name for name in set(sys.modules) - before if getattr(sys.modules[name], "__file__", None)]
print(*{name.partition(".")[0] for name in new} - sys.stdlib_module_names)
"""
    assert set(run(sys.executable, "-c", script).split()) <= {"sgmc", "numpy"}
