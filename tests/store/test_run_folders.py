"""The paths that a run may take, and copies of its folder that share its files."""

import os
import shutil

import numpy as np
import pytest
from stored_runs import assert_same, contents, logistic, resume, sample

import sgmc
from sgmc._store import writer as stored


def test_a_path_that_is_taken(run, tmp_path):
    before = contents(run)
    with pytest.raises(FileExistsError, match=r"already exists.*sgmc\.resume"):
        sample("SGHMC", store=run)
    for path in (tmp_path, run / "names.json"):
        with pytest.raises(FileExistsError, match="not an empty folder"):
            sample("SGHMC", store=path)
    assert contents(run) == before
    assert os.listdir(tmp_path) == ["run"]


def test_bad_paths(tmp_path):
    for store, error in ((True, TypeError), ("", ValueError), ("s3://bucket/run", ValueError)):
        with pytest.raises(error, match="store must be the path"):
            sample("SGHMC", store=store)
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(FileNotFoundError, match="no stored run"):
            sgmc.load(path)
        with pytest.raises(FileNotFoundError, match="no stored run"):
            resume("SGHMC", path)
    assert not os.listdir(tmp_path)


def test_a_refused_call_leaves_the_path_free(tmp_path):
    with pytest.raises(ValueError, match="Metropolis"):
        sgmc.sample(logistic(), sgmc.HMC(), minibatch=10, store=tmp_path / "run")
    assert not os.listdir(tmp_path)


def test_a_run_larger_than_its_disk(run, tmp_path):
    never = sgmc.Target(lambda x: pytest.fail("Tuning began."), dim=3000)
    with pytest.raises(ValueError, match=r"would take 96,000\.0 GB.*GB free.*thin"):
        sgmc.sample(never, draws=10**9, store=tmp_path / "new" / "run")
    assert os.listdir(tmp_path) == ["run"]
    before = contents(run)
    with pytest.raises(ValueError, match=r"would take 96,000\.0 GB"):
        sgmc.resume(run, logistic(), draws=10**12)
    assert contents(run) == before


@pytest.mark.parametrize("more", [None, 3, 50])
@pytest.mark.parametrize("order", [1, -1])
def test_a_hard_linked_copy_goes_on_alone(order, more, tmp_path):
    sample("SGLD", draws=10, store=tmp_path / "a")
    folders = [
        tmp_path / "a",
        shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=os.link),
    ]
    backup = shutil.copytree(tmp_path / "a", tmp_path / "c", copy_function=os.link)
    before, (first, second) = contents(backup), folders[::order]
    resume("SGLD", first, draws=20)
    resume("SGLD", second, draws=more)
    assert_same(sgmc.load(first), sample("SGLD", draws=30))
    assert_same(sgmc.load(second), sample("SGLD", draws=10 + (more or 0)))
    assert contents(backup) == before


def test_a_hard_linked_copy_of_a_running_run(tmp_path):
    live, copy, options = tmp_path / "live", tmp_path / "copy", {"seed": 0, "check": False}
    still = sgmc.SGLD(0.1, lambda t: 1.0)

    def meddling(t):
        if t > 40 and not copy.exists():
            shutil.copytree(live, copy, copy_function=os.link)
            sgmc.resume(copy, target, draws=5, sampler=still)
            with pytest.raises(BlockingIOError, match="Another writer"):
                sgmc.resume(live, target, sampler=still)
        return 1.0

    target = sgmc.Gaussian(0.0, 1.0)
    whole = sgmc.sample(target, still, draws=100, warmup=0, **options).draws
    sgmc.sample(target, still, draws=20, warmup=0, store=live, **options)
    with pytest.MonkeyPatch.context() as patch:
        # A commit would remove the state's file while it is being linked.
        patch.setattr(stored.StoredDraws, "_commit_soon", lambda self: None)
        sgmc.resume(live, target, draws=80, sampler=sgmc.SGLD(0.1, meddling))
    assert np.array_equal(sgmc.load(live).draws, whole)
    assert np.array_equal(sgmc.load(copy).draws, whole[:, :25])
