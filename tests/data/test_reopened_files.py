"""Data in files of each format, which another process opens again by name."""

import os
import pickle

import numpy as np
import pytest

import sgmc

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(5000, 110))
Y = X[:, 0] + RANDOM.logistic(size=len(X)) > 0
LABELS = np.where(Y, "sí", "no")
AT = np.full(110, 0.01)


def on_file(kind, values):
    """Under a relative name."""
    if kind == "zarr":
        return pytest.importorskip("zarr").create_array("X", data=values, compressors=None)
    if kind == "hdf5":
        return pytest.importorskip("h5py").File("X", "w").create_dataset("X", data=values)
    values.tofile("X")
    return np.memmap("X", values.dtype, "r", shape=values.shape)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("by_rows")
@pytest.mark.parametrize("form", ["variable", "bytes", "boxed bytes"])
def test_text_labels_as_files_give_them(form):
    if form == "variable":
        labels = LABELS.astype(np.dtypes.StringDType())
    else:
        labels = np.char.encode(LABELS).astype("S" if form == "bytes" else object)
    for design in (X, on_file("map", X)):
        model = sgmc.GLM(design, labels)
        assert model.classes == ["no", "sí"]
        assert np.allclose(model.gradient(AT), sgmc.GLM(X, Y).gradient(AT))


@pytest.mark.usefixtures("by_rows")
@pytest.mark.parametrize("kind", ["map", "hdf5", "zarr"])
def test_a_file_is_recognised_when_opened_again_by_name(kind):
    model = sgmc.GLM(on_file(kind, X), Y)
    sent = pickle.dumps(model)
    assert np.array_equal(pickle.loads(sent).gradient(AT), model.gradient(AT))
    os.rename("X", "moved")
    with pytest.raises(ValueError, match="path that all workers share"):
        pickle.loads(sent).gradient(AT)
    other = on_file(kind, -X)
    with pytest.raises(ValueError, match="data found there is different"):
        pickle.loads(sent).gradient(AT)
    assert other.shape == X.shape


@pytest.mark.usefixtures("by_rows")
def test_a_closed_hdf5_file():
    model = sgmc.GLM(data := on_file("hdf5", X), Y)
    data.file.close()
    with pytest.raises(ValueError, match="has been closed"):
        sgmc.sample(model)
