"""Runs stored by earlier releases, which every later one must open and continue.

tests/runs/N is in format version N, and its runs must never be written again. A release that writes
version N made them, with `python tests/store/test_old_runs.py tests/runs/N`.
"""

import inspect
import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import cases_of_models

import sgmc
from sgmc._adapt.batches import with_table
from sgmc._core.minibatch import Weighting
from sgmc._store import files, schema

RUNS = Path(__file__).parents[1] / "runs"
# Exact in binary, and free of any generator, so that their digest is the same everywhere.
X = np.c_[np.ones(24), (np.arange(24) * 7 % 24 - 11.5) / 8]
Y = np.arange(24) * 5 % 24 < 12 + 4 * X[:, 1]
OPTIONS = {"warmup": 5, "chains": 2, "seed": 0, "check": False}


def regression():
    return sgmc.GLM(X, Y, prior=sgmc.Normal(0, 2))


def exponential(low=0.0, top=np.inf):
    def log_density(x):
        return -x[0] if x[0] < top else -np.inf

    return sgmc.Target(lambda x: 0 * x - 1, log_density, dim=1, bounds=[(low, None)])


def far_bounds(low=-1e6):
    """Its posterior is normal, with the mean of the rows and an sd of 1 / sqrt(24)."""
    return sgmc.Model(
        lambda mu, y: y - mu,
        lambda mu, y: -((y - mu) ** 2).sum(axis=1) / 2,
        data=X + 6,
        dim=2,
        bounds=[(low, 1e6), (-1e4, None)],
    )


def bent():
    """Its second coordinate is centred on the square of its first, which is not normal."""

    def both(x):
        gap = x[1] - 3 * x[0] ** 2
        return x[0] - np.exp(x[0]) - gap**2 / 2, [1 - np.exp(x[0]) + 6 * x[0] * gap, -gap]

    return sgmc.Target(log_density_and_gradient=both, dim=2)


def made(version):
    """Between them, these use every class that a plan can hold."""
    scaled = sgmc.SGLD(sgmc.PolynomialDecay(0.05, 1, 0.1), preconditioner=sgmc.RMSprop())
    later = {
        **cases_of_models("STORED_SINCE_VERSION_2"),
        "nuts": (bent(), sgmc.NUTS(), None),
        "split": (bent(), sgmc.HMC(), None),
        "jumps": (sgmc.GaussianMixture([-4, 4], [0.25, 0.0625]), None, None),
    }
    return (later if version > "1" else {}) | {
        "friction": (
            regression(),
            sgmc.SGHMC(sgmc.Cyclical(0.1, 8), 2.0, mass=[[2, 0.5], [0.5, 1]]),
            sgmc.Minibatch(4, "weighted", 2),
        ),
        "langevin": (regression(), scaled, sgmc.Minibatch(4, "shuffle", 1, 5)),
        "leapfrog": (sgmc.DoubleWell(), sgmc.ReplicaExchange(sgmc.HMC(0.2, 3), [1, 3]), None),
        "subsampled": (regression(), sgmc.SubsampledMH(0.5), None),
        "bounded": (exponential(), sgmc.HMC(0.5, 2), None),
    }


def write(folder):
    following = {}
    for name, (target, sampler, minibatch) in made(folder.name).items():
        options = {"minibatch": minibatch, **OPTIONS}
        sgmc.sample(target, sampler, draws=10, store=folder / name, **options)
        following[name] = sgmc.sample(target, sampler, draws=13, **options).draws[:, 10:].tolist()
    (folder / "following.json").write_text(json.dumps(following) + "\n")
    if folder.name == "1":
        options = {"minibatch": sgmc.Minibatch(4, "weighted", 2), **OPTIONS}
        sgmc.sample(sgmc.GLM(X, Y), sgmc.SGHMC(), draws=60, store=folder / "default", **options)
        sgmc.sample(far_bounds(), sgmc.SGHMC(), draws=10, store=folder / "far", **options)
    for lock in folder.glob("*/lock"):
        lock.unlink()


def copied(version, name, tmp_path):
    return shutil.copytree(RUNS / version / name, tmp_path / name)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "lock"}


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


@pytest.mark.parametrize(("version", "name"), [(v, name) for v in "12" for name in made(v)])
def test_it_opens_and_goes_on_as_it_would_have(version, name, tmp_path):
    run, (target, sampler, _) = copied(version, name, tmp_path), made(version)[name]
    trace = sgmc.load(run, target)
    assert contents(run) == contents(RUNS / version / name)
    assert np.array_equal(trace.draws, np.load(run / "draws.npy").swapaxes(0, 1))
    assert trace.draws.shape == (2, 10, target.dim)
    assert tuple(trace.names) == tuple(target.names)
    chosen = {"gibbs": "CollapsedGibbs", "jumps": "HMC"}
    assert trace.settings["sampler"] == chosen.get(name, type(sampler).__name__)
    sgmc.resume(run, target, draws=1)
    longer = sgmc.resume(run, target, draws=2)
    assert np.array_equal(longer.draws[:, :10], trace.draws)
    # Another instruction set rounds the float32 noise otherwise.
    following = json.loads((RUNS / version / "following.json").read_text())[name]
    assert np.allclose(longer.draws[:, 10:], following, atol=1e-4)
    assert manifest(run)["version"] == 2
    assert contents(run).keys() == {*manifest(run)["files"], "manifest.json"}


def test_they_open_in_a_process_that_has_made_no_model():
    code = "import sys, sgmc\nfor path in sys.argv[1:]: print(sgmc.load(path).draws.shape[0])"
    runs = [path.parent for path in RUNS.glob("*/*/manifest.json")]
    done = subprocess.run([sys.executable, "-c", code, *runs], capture_output=True, text=True)
    assert len(done.stdout.split()) == len(runs), done.stderr


def internal_tags():
    """The caller's settings go by their classes' names instead."""
    return set(filter(str.islower, schema.records()))


def test_the_schema_leaves_out_no_attribute():
    # A request is the part of a Run that has no default, less its density.
    for kind, fields in (schema.records()[tag] for tag in internal_tags() - {"request"}):
        assert set(fields.values()) == set(inspect.signature(kind).parameters)


def test_they_use_every_record():
    text = "".join(path.read_text() for path in RUNS.glob("*/*/manifest.json"))
    assert not [tag for tag in internal_tags() if f'"@": "{tag}"' not in text]


@pytest.mark.parametrize("name", ["friction", "subsampled"])
def test_resuming_drops_a_table_that_can_be_made_again(name, tmp_path):
    """The table is written again here, so that it has this machine's rounding."""
    run, target = copied("1", name, tmp_path), regression()
    content, stored = files.read_manifest(run), sgmc.load(run)._result.run
    plan, order = stored.plan, None if name == "subsampled" else 2
    metric = plan.metric if order is None else target._density.laplace(map).metric
    batches = replace(plan.batches, alias=None, weighting=Weighting(metric, order, 24))
    with replace(stored, density=target._density).open_backend() as engine:
        table = with_table(replace(plan, batches=batches), engine).batches.alias
    file = content["plan"]["batches"]["alias"]["file"]
    assert np.allclose(table["scale"][:, 0], np.load(run / file)["scale"][:, 0], rtol=1e-3)
    content["files"][file] = files.write_array(run / file, table)._asdict()
    (run / "manifest.json").write_text(json.dumps(content | {"crc32": files.checksum(content)}))
    sgmc.resume(run, target)
    assert not [path for path in run.glob("array-*") if np.load(path).shape[:1] == (24,)]
    assert not {"digests", "row_probe"} & manifest(run)["target"].keys()


def test_a_pickle_of_it_has_no_table():
    table = np.load(
        RUNS / "1/friction" / manifest(RUNS / "1/friction")["plan"]["batches"]["alias"]["file"]
    )
    for target in (None, regression()):
        assert table[:1].tobytes() not in pickle.dumps(sgmc.load(RUNS / "1/friction", target))


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (exponential(0.01), "bounds"),
        (exponential(-1), "bounds"),
        (exponential(top=0.8), "log density"),
    ],
)
def test_other_bounds_or_support_are_refused(other, cause, tmp_path):
    run = copied("1", "bounded", tmp_path)
    with pytest.raises(ValueError, match=f"not the target.*({cause}|gradient)"):
        sgmc.resume(run, other, draws=3)
    assert contents(run) == contents(RUNS / "1" / "bounded")


def former_prior():
    """Normal(0, 2.5) for an average row's predictor, and for the effect of one sd of x."""
    root = np.array([X.mean(axis=0), [0, X[:, 1].std()]]) / 2.5
    return sgmc.Normal(0, cov=np.linalg.inv(root.T @ root))


def test_the_former_default_prior_is_kept_when_a_run_is_opened():
    run, stated = RUNS / "1" / "default", sgmc.GLM(X, Y, prior=former_prior())
    trace, bare = sgmc.load(run, sgmc.GLM(X, Y)), sgmc.load(run)
    probabilities = 1 / (1 + np.exp(-trace.draws @ X.T))
    assert np.allclose(trace.predict(X), probabilities.mean(axis=(0, 1)))
    (line,) = [line for line in manifest(run)["target"]["description"] if line.startswith("Prior")]
    assert " ".join(line.split()) in " ".join(str(trace.summary()).split())
    expected = sgmc.load(run, stated).stein_discrepancy()
    for given in (trace, sgmc.load(bare, sgmc.GLM(X, Y))):
        assert given.stein_discrepancy() == pytest.approx(expected, 1e-9)
    for other in (sgmc.GLM(X, ~Y), sgmc.GLM(X, Y, "probit"), regression()):
        with pytest.raises(ValueError, match="not the target"):
            sgmc.load(run, other)


def test_the_former_default_prior_is_never_spliced(tmp_path):
    run = copied("1", "default", tmp_path)
    for draws in (60, 63):
        before = contents(run)
        with pytest.raises(ValueError, match=r"default prior of an earlier.*init=.*cov=cov"):
            sgmc.resume(run, sgmc.GLM(X, Y), draws=3)
        assert contents(run) == before
        assert sgmc.load(run, sgmc.GLM(X, Y)).draws.shape[1] == draws
        sgmc.resume(run, sgmc.GLM(X, Y, prior=former_prior()), draws=3)


def test_one_that_was_killed_while_tuning_begins_afresh(tmp_path):
    run, model = copied("1", "default", tmp_path), sgmc.GLM(X, Y)
    content = files.read_manifest(run) | {"plan": None, "draws": 0, "iteration": 0, "state": None}
    content["target"] = {
        k: v for k, v in content["target"].items() if k not in ("digests", "probe")
    }
    content["files"] = {"names.json": content["files"]["names.json"]}
    (run / "manifest.json").write_text(json.dumps(content | {"crc32": files.checksum(content)}))
    options = {"minibatch": sgmc.Minibatch(4, "weighted", 2), **OPTIONS}
    fresh = sgmc.sample(model, sgmc.SGHMC(), draws=60, **options)
    assert np.array_equal(sgmc.resume(run, model).draws, fresh.draws)
    assert str(sgmc.load(run).summary()).startswith(str(fresh.summary()).partition("\n\n")[0])
    assert sgmc.resume(run, model, draws=1).draws.shape[1] == 61


def test_far_bounds_go_on_in_their_present_coordinates(tmp_path):
    run = copied("1", "far", tmp_path)
    with pytest.raises(ValueError, match="not the target"):
        sgmc.resume(run, far_bounds(-2e6), draws=3)
    sgmc.resume(run, far_bounds())
    trace, sd = sgmc.resume(run, far_bounds(), draws=1500), 24**-0.5
    assert np.array_equal(trace.draws[:, :10], sgmc.load(RUNS / "1" / "far").draws)
    assert manifest(run)["plan"]["batches"]["alias"] is None
    # About four Monte Carlo errors of 3,000 draws.
    assert np.abs(trace.mean() - (X + 6).mean(axis=0)).max() < 0.1 * sd
    assert np.abs(trace.sd() / sd - 1).max() < 0.07


if __name__ == "__main__":
    write(Path(sys.argv[1]))
