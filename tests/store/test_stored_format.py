"""What a run's files hold."""

import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from stored_runs import logistic

import sgmc
from sgmc._store import schema


def test_numpy_alone_reads_it(run):
    manifest, trace = json.loads((run / "manifest.json").read_text()), sgmc.load(run)
    arrays = {path.name: np.load(path, allow_pickle=False) for path in run.glob("*.npy")}
    assert {*manifest["files"]} == {*arrays, "names.json"}
    assert np.array_equal(arrays["draws.npy"].swapaxes(0, 1), trace.draws)
    assert np.array_equal(arrays["schedule.npy"][:, 0], trace.stats["step_size"])
    assert arrays[manifest["state"]]["momentum"].shape == (4, 3)
    assert tuple(json.loads((run / "names.json").read_text())) == trace.names
    assert manifest["settings"]["friction"] == 5


def test_names_stay_text_and_shapes_are_kept(tmp_path):
    shapes = {"@": (), '../"é\n': (2, 2)}
    model = sgmc.Model(
        lambda p, y: {"@": y - p["@"], '../"é\n': 0},
        data=np.arange(5.0),
        parameters=shapes,
        prior=sgmc.Normal(0, 1),
    )
    trace = sgmc.sample(model, sgmc.SGLD(0.01), draws=5, warmup=0, check=False, store=tmp_path)
    loaded = sgmc.load(tmp_path)
    assert loaded.names == trace.names
    for name, shape in shapes.items():
        assert loaded[name].shape == (4, 5, *shape)


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
        lambda inner: st.lists(inner).map(tuple) | st.dictionaries(st.sampled_from("ab"), inner),
        max_leaves=6,
    )
)
def test_values_survive_as_strict_json(value):
    text = json.dumps(schema.encode(value, None), allow_nan=False)
    assert repr(schema.decode(json.loads(text), None)) == repr(value)


def test_tables_are_written_once(run):
    before = {path: path.stat().st_mtime_ns for path in run.glob("array-*")}
    sgmc.resume(run, logistic(), draws=5)
    assert before == {path: path.stat().st_mtime_ns for path in run.glob("array-*")}
    assert len(list(run.glob("state-*"))) == 1
