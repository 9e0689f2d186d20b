"""The extension on the manual's embedding page builds as the page says, and is sampled."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from support import assert_mean

import sgmc

PAGE = (Path(__file__).parents[2] / "docs/embedding.md").read_text("utf-8")
USE = """
import json, normal, numpy as np, sgmc
trace = sgmc.sample(normal.target(np.array([1.0, -2.0]).tobytes()), chains=32, seed=0)
print(json.dumps([trace.draws.mean(axis=1).tolist(), (trace.draws**2).mean(axis=1).tolist()]))
"""


def test_the_extension_builds_and_is_sampled(tmp_path):
    for name, language in [("normal.c", "c"), ("setup.py", "text")]:
        (tmp_path / name).write_text(re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1])
    env = {**os.environ, "PYTHONPATH": str(Path(sgmc.__file__).parents[1])}

    def python(*arguments):
        command = sys.executable, *arguments
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    python("setup.py", "build_ext", "--inplace")
    means, squares = np.array(json.loads(python("-W", "error", "-c", USE)))[:, :, None]
    assert_mean(means, [1, -2])
    assert_mean(squares, [2, 5])
