"""The benchmarks compare equal work, and their commands run. Nothing here asserts a time."""

import json
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import sgmc

ROOT = Path(__file__).parents[2]


@pytest.fixture
def workloads(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return import_module("bench.engine.workloads")


@pytest.fixture(params=["sgmc", "numpy", "numba"])
def contender(request, workloads):
    pytest.importorskip(request.param)
    return import_module(f"bench.engine.steps_{request.param}")


def tables(module, folder, *arguments):
    """The cells of every table row that the command prints."""
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    output = subprocess.check_output(
        [sys.executable, "-m", module, *arguments],
        cwd=folder,
        env={**os.environ, "MPLBACKEND": "agg", "PYTHONPATH": path},
        text=True,
    )
    lines = [line for line in output.splitlines() if line.startswith("| ") and "---" not in line]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def seconds(cell):
    value, unit = cell.split()
    return float(value) * {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1}[unit]


def test_every_benchmark_has_its_command_in_the_manual_or_the_makefile():
    scripts = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): text
        for path in ROOT.glob("bench/**/*.py")
        if '__name__ == "__main__"' in (text := path.read_text("utf-8"))
    }
    helpers = "|".join(path.stem for path in ROOT.glob("tests/*.py"))
    imports_helper = re.compile(rf"^(from|import) ({helpers})\b", re.MULTILINE)
    needs_tests = {(name, bool(imports_helper.search(text))) for name, text in scripts.items()}

    pages = [ROOT / "Makefile", ROOT / "README.md", *ROOT.glob("docs/*.md")]
    command = re.compile(r"(PYTHONPATH=tests )?\S*python -m (bench[.\w]+)")
    shown = [found for page in pages for found in command.findall(page.read_text("utf-8"))]
    assert {(name, bool(path)) for path, name in shown} == needs_tests


def test_the_floors_compile(workloads):
    import_module("bench.engine.steps_floor").hmc(workloads.Hmc(chains=2))(1)


def test_contenders_sample_the_double_well(workloads, contender):
    draws = contender.double_well(workloads.DoubleWell(chains=512))(200)
    assert draws.shape == (512, 200, 1)
    x = draws[:, 10:]
    # Euler's bias at this step puts E x^2 a little under the true 0.8327.
    assert np.mean(x**2) == pytest.approx(0.829, abs=0.008)
    assert np.mean(abs(x) < 0.5) == pytest.approx(0.2194, abs=0.01)


def test_contenders_sample_the_double_well_by_hmc(workloads, contender):
    # So long a step rejects often, and is biased if the test is wrong.
    draws = contender.hmc(workloads.Hmc(chains=512, step_size=0.3, n_steps=5))(300)
    assert draws.shape == (512, 300, 1)
    squares = np.mean(draws[:, 50:] ** 2, axis=(1, 2))
    assert squares.mean() == pytest.approx(0.8327, abs=4 * squares.std() / np.sqrt(512))


@pytest.mark.parametrize("dense", [False, True])
def test_contenders_sample_the_gaussian_by_hmc(workloads, contender, dense):
    cov = workloads.covariance(3, dense)
    x = contender.hmc(workloads.Hmc(1, cov, step_size=1.2, n_steps=3))(10_000)[0]
    white = x @ np.linalg.cholesky(np.linalg.inv(cov))
    products = (white[:, :, None] * white[:, None]).reshape(50, -1, 3, 3).mean(axis=1)
    assert np.all(abs(products.mean(axis=0) - np.eye(3)) < 4.5 * products.std(axis=0) / np.sqrt(50))


def test_contenders_sample_the_regression(workloads, contender):
    work = workloads.Logistic(*workloads.logistic_data(1000, 3), batch=32)
    draws = contender.logistic(work)(100_000)
    assert draws.shape == (1, 100_000, 3)

    fit = sgmc.laplace(sgmc.GLM(work.X, work.y, prior=sgmc.Normal(0, 1)))
    # The batches' noise widens SGLD by a known factor, so this checks the batch size too.
    noise_variance = 1000 / 32 / fit.sd**2
    widened = fit.sd * np.sqrt(1 + work.step_size * noise_variance / 2)
    x = draws[0, 1000:]
    assert np.all(abs(x.mean(axis=0) - fit.mode) < 0.2 * fit.sd)
    assert x.std(axis=0) == pytest.approx(widened, rel=0.07)


@pytest.mark.slow
def test_steps_prints_its_tables_and_saves_its_plot(tmp_path):
    tiny = ["--seconds", "0.001", "--repeats", "1", "--most-rows", "1000"]
    header, *rows = tables("bench.engine.steps", tmp_path, "--peers", "numpy", *tiny)
    assert header[1:] == ["sgmc", "sgmc float32", "NumPy", "Against fastest peer"]
    steps, floors, first_calls = rows[:9], rows[10:19], rows[20:]
    for (_, ours, _, peer, ratio), (_, floor, distance, _) in zip(steps, floors, strict=True):
        printed = float(ratio.removesuffix("x NumPy")), float(distance.removesuffix("x"))
        exact = seconds(peer) / seconds(ours), seconds(ours) / seconds(floor)
        assert printed == pytest.approx(exact, rel=0.02, abs=0.01)
    assert [row[0] for row in first_calls] == [row[0] for row in steps]
    assert (tmp_path / "figures" / "speed.png").read_bytes().startswith(b"\x89PNG")


def test_scaling_reports_the_chosen_sampler_and_the_size_of_the_data(tmp_path):
    tiny = ["--rows", "30000", "--draws", "1000", "--repeats", "1"]
    _, costs, _, memory = tables("bench.models.glm.scaling", tmp_path, *tiny)
    assert costs[1].startswith("SubsampledMH, ")
    assert memory[:2] == ["30,000", "4 MB"]


@pytest.mark.slow
def test_the_multilevel_designs_have_the_sds_that_are_reported(tmp_path):
    options = ["--designs", "Slopes", "Gaussian", "--smallest"]
    _, *rows = tables("bench.models.glm.multilevel_scaling", tmp_path, *options)
    assert [row[1:4] for row in rows] == [["10,000", "300", "2"], ["100,000", "2,000", "2"]]
    for row in rows:
        for cell, truth in zip(row[7:9], (1, 0.5), strict=True):
            mean, sd = map(float, cell.split("±"))
            assert abs(mean - truth) < 4 * sd


@pytest.mark.slow
def test_gradients_saves_a_run_and_shows_it_again_beside_another(tmp_path):
    pytest.importorskip("pymc")
    options = ["--only", "sgmc", "--models", "schools_noncentred", "--seeds", "0"]
    tables("bench.samplers.gradients", tmp_path, *options, "--label", "old", "--save", "old.json")
    header, row, *_ = tables("bench.samplers.gradients", tmp_path, *options, "--load", "old.json")
    run = json.loads((tmp_path / "old.json").read_text())["schools_noncentred"]["old"]["0"]
    assert header[1:3] == ["sgmc", "old"]
    assert row[1] == row[2]
    assert run["gradients"] >= 4000
    cost = run["gradients"] / run["ess_bulk"]
    assert float(row[1].split()[0]) == pytest.approx(cost, rel=0.01)


def test_flights_accuracy_holds_means_and_sds_to_the_standard(workloads):
    flights = import_module("bench.flights")
    exact = flights.REFERENCE["coefficients"].values()
    mean, sd = (np.array([entry[key] for entry in exact]) for key in ("mean", "sd"))
    assert flights.accuracy(mean - 0.09 * sd, 1.06 * sd) == pytest.approx((0.09, 1.06, 1.06))
    assert flights.accuracy(mean - 0.09 * sd, 1.06 * sd).is_right
    for shift, factor in ((0.11, 1), (0, 1.08), (0, 0.92)):
        assert not flights.accuracy(mean + shift * sd, factor * sd).is_right
