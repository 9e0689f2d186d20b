"""Runs stored by earlier releases, which every later one must open and continue.

tests/runs/1 is in format version 1, and must never be written again. `python tests/test_old_runs.py
FOLDER` made it, and can make a folder beside it for a later version.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import sgmc
from sgmc.store import codec

RUNS = Path(__file__).parent / "runs" / "1"


def regression():
    """Exact in binary, and free of any generator, so its digest is the same everywhere."""
    i = np.arange(24)
    X = np.c_[np.ones(24), (i * 7 % 24 - 11.5) / 8]
    return sgmc.GLM(X, i * 5 % 24 < 12 + 4 * X[:, 1], prior=sgmc.Normal(0, 2))


def made():
    """Between them, these use every class that a plan can hold."""
    scaled = sgmc.SGLD(sgmc.PolynomialDecay(0.05, 1, 0.1), preconditioner=sgmc.RMSprop())
    return {
        "friction": (
            regression(),
            sgmc.SGHMC(sgmc.Cyclical(0.1, 8), 2.0, mass=[[2, 0.5], [0.5, 1]]),
            sgmc.Minibatch(4, "weighted", 2),
        ),
        "langevin": (regression(), scaled, sgmc.Minibatch(4, "shuffle", 1, 5)),
        "leapfrog": (sgmc.DoubleWell(), sgmc.ReplicaExchange(sgmc.HMC(0.2, 3), [1, 3]), None),
        "subsampled": (regression(), sgmc.SubsampledMH(0.5), None),
    }


def write(folder):
    following = {}
    for name, (target, sampler, minibatch) in made().items():
        options = {"minibatch": minibatch, "warmup": 5, "chains": 2, "seed": 0, "check": False}
        sgmc.sample(target, sampler, draws=10, store=folder / name, **options)
        following[name] = sgmc.sample(target, sampler, draws=13, **options).draws[:, 10:].tolist()
        (folder / name / "lock").unlink()
    (folder / "following.json").write_text(json.dumps(following) + "\n")


@pytest.mark.parametrize("name", made())
def test_it_opens_and_goes_on_as_it_would_have(name, tmp_path):
    trace, (target, sampler, _) = sgmc.load(RUNS / name), made()[name]
    assert np.array_equal(trace.draws, np.load(RUNS / name / "draws.npy").swapaxes(0, 1))
    assert trace.draws.shape == (2, 10, target.dim)
    assert (trace.names, trace.settings["sampler"]) == (target.names, type(sampler).__name__)
    longer = sgmc.resume(shutil.copytree(RUNS / name, tmp_path / name), target, draws=3)
    assert np.array_equal(longer.draws[:, :10], trace.draws)
    # Another instruction set rounds the float32 noise otherwise.
    following = json.loads((RUNS / "following.json").read_text())[name]
    assert np.allclose(longer.draws[:, 10:], following, atol=1e-4)


def test_they_use_every_private_class():
    text = "".join(path.read_text() for path in RUNS.glob("*/manifest.json"))
    assert not [tag for tag in codec.CLASSES if tag.islower() and f'"@": "{tag}"' not in text]


if __name__ == "__main__":
    write(Path(sys.argv[1]))
