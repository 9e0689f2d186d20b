"""Files that are not as they were written are refused, and left as they are."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from stored_runs import committed, contents, logistic

import sgmc
from sgmc._store import files


def refused(folder, error, match):
    before = contents(folder)
    for attempt in (lambda: sgmc.load(folder), lambda: sgmc.resume(folder, logistic(), draws=5)):
        with pytest.raises(error, match=match):
            attempt()
    assert contents(folder) == before


@pytest.mark.parametrize("fault", ["truncated", "altered", "missing"])
def test_any_damaged_file(fault, run):
    for name, data in contents(run).items():
        if name == "lock" or (name, fault) == ("manifest.json", "missing"):
            continue
        (run / name).unlink()
        if fault != "missing":
            altered = data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]
            (run / name).write_bytes(data[:-9] if fault == "truncated" else altered)
        refused(run, ValueError, f"damaged.*{name}")
        (run / name).write_bytes(data)
    sgmc.load(run)


@pytest.mark.parametrize(("old", "new"), [(b"<f8", b"<i8"), (b"4, 3)", b"3, 4)"), (b"{", b"[")])
def test_an_altered_header(old, new, run):
    (run / "draws.npy").write_bytes((run / "draws.npy").read_bytes().replace(old, new, 1))
    refused(run, ValueError, r"header of draws\.npy has been altered")


def test_symbolic_links(run, tmp_path):
    before, linked = contents(run), shutil.copytree(run, tmp_path / "b", copy_function=os.symlink)
    refused(linked, ValueError, "symbolic link.*cp -rL")
    assert contents(run) == before
    (tmp_path / "whole").symlink_to(run)
    sgmc.resume(tmp_path / "whole", logistic(), draws=5)
    assert committed(run) == 105


def rewrite(run, keys, value):
    """As another program might: with a right checksum."""
    place = manifest = files.read_manifest(run)
    for key in keys[:-1]:
        place = place[key]
    place[keys[-1]] = value
    (run / "manifest.json").write_text(json.dumps(manifest | {"crc32": files.checksum(manifest)}))


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["version"], 3, "version 3, which is newer.*Upgrade"),
        (["plan", "dynamics", "@"], "os.system", "newer version"),
        (["plan", "later_field"], 1, "newer version"),
        (["format"], "other", "not the manifest"),
        (["state"], "../state-0.npy", "damaged"),
        (["draws"], 101, "damaged"),
        (["draws"], 50, "damaged"),
        (["thin_iterations"], 0, "damaged"),
        (["request", "chains"], 5, "damaged.*position"),
        (["settings", "dtype"], "float32", "damaged"),
        (["plan", "batches", "n_rows"], 10**6, "damaged.*minibatch"),
        (["plan", "batches", "weighting"], None, "damaged.*weighting"),
        (["plan", "batches", "weighting", "order"], None, "damaged.*weighting"),
        (["plan", "batches", "weighting", "basis", "forward", "dim"], 9, "damaged.*linear map"),
        (["plan", "basis", "forward", "dim"], 300, "damaged.*linear map"),
        (["plan", "basis", "centre"], [0.0], "damaged.*the basis"),
        (["request", "@"], None, "damaged.*the request"),
        (["plan", "limit"], [1.0], "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_used(keys, value, message, run):
    rewrite(run, keys, value)
    refused(run, ValueError, message)


def test_an_alias_table_that_points_outside_the_data(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "runs" / "1" / "friction", tmp_path / "run")
    (run / "lock").touch()
    name = files.read_manifest(run)["plan"]["batches"]["alias"]["file"]
    table = np.load(run / name)
    table["other"][3] = 500
    rewrite(run, ["files", name], files.write_array(run / name, table)._asdict())
    refused(run, ValueError, "alias table")
