"""A stored run, of which each test gets a copy."""

import shutil

import pytest
from stored_runs import logistic

import sgmc


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A run with a metric, weighted rows, a control variate and a schedule."""
    folder = tmp_path_factory.mktemp("original")
    sampler = sgmc.SGHMC(sgmc.PolynomialDecay(0.02, 10, 0.1), 5.0, mass=[1, 2, 3])
    options = {"minibatch": sgmc.Minibatch(16, "weighted", 2), "seed": 0, "check": False}
    sgmc.sample(logistic(), sampler, draws=100, store=folder, **options)
    return folder


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")
