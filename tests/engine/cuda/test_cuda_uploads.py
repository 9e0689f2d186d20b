"""What an upload holds on the host, and whether it makes the host wait."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import sympy
from cuda_cases import regression, short_run
from emulator import Traffic
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import sgmc
from sgmc._core import device
from sgmc._core.device import to_device
from sgmc._data.chunked import wrap

BLOCK = 2**16
FORMS = {
    "plain": lambda a: a,
    "fortran": np.asfortranarray,
    "reversed": lambda a: a[::-1, ::-1],
    "big_endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "broadcast": lambda a: np.broadcast_to(a[:1], a.shape),
    "chunked": wrap,
}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(device, "UPLOAD_BYTES", BLOCK)


@given(
    values=arrays.arrays(
        st.sampled_from(["f8", "f4", "i2", "?"]),
        arrays.array_shapes(min_dims=2, max_dims=3, max_side=9),
        elements=st.integers(0, 1),
        fill=st.nothing(),
    ),
    form=st.sampled_from(list(FORMS)),
    dtype=st.sampled_from([None, np.float32, np.int64]),
    block=st.sampled_from([8, 24, 200, 10_000]),
)
def test_any_array_arrives_whole(gpu, monkeypatch, values, form, dtype, block):
    monkeypatch.setattr(device, "UPLOAD_BYTES", block)
    array = FORMS[form](values)
    moved = to_device(array, dtype)
    assert moved.flags.c_contiguous and moved.dtype == (dtype or values.dtype)
    np.testing.assert_array_equal(moved.get(), array[:])


@pytest.mark.parametrize(
    ("form", "shape"),
    [*((form, (50_000, 10)) for form in FORMS), ("plain", (2, 250_000)), ("fortran", (2, 250_000))],
)
def test_a_large_upload_takes_a_block_of_the_hosts_memory(emulator, small_blocks, form, shape):
    array, before = FORMS[form](np.ones(shape)), Traffic.bytes_up
    tracemalloc.start()
    moved = to_device(array, np.float32)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The emulator's device memory is the host's too. A Chunked reads its block in float64 first.
    assert peak - moved.nbytes < 4 * BLOCK and not emulator.pooled
    assert Traffic.bytes_up - before == moved.nbytes


@pytest.mark.hardware
def test_cupys_pool_keeps_no_copy(hardware):
    pool = hardware.get_default_pinned_memory_pool()
    hardware.cuda.Device().synchronize()
    to_device(np.ones(1))  # which returns the buffers of finished uploads to the pool
    pool.free_all_blocks()
    to_device(np.ones((device.UPLOAD_BYTES, 2), order="F"), np.float32)
    hardware.cuda.Device().synchronize()
    to_device(np.ones(1))
    assert pool.n_free_blocks() <= 1


def large_runs():
    rng, rows = np.random.default_rng(0), 20_000
    X, y = np.asfortranarray(rng.normal(size=(rows, 3))), rng.normal(size=rows)
    mu, x = sympy.symbols("mu x")
    batches = {"minibatch": 8, "dtype": "float32"}
    return {
        "dense": lambda: (sgmc.GLM(X, y, "gaussian"), {"minibatch": sgmc.Minibatch(8, "weighted")}),
        "sparse": lambda: (sgmc.GLM(scipy.sparse.csr_array(X), y, "gaussian"), batches),
        "network": lambda: (sgmc.MLP(X, y, 2), {"minibatch": sgmc.Minibatch(8, "replacement")}),
        "model": lambda: (sgmc.Model(lambda b, X: X - b, data=X, dim=3), batches),
        "sympy": lambda: (sgmc.Model.from_sympy(-((x - mu) ** 2), [mu], data={x: y}), batches),
        "state": lambda: (sgmc.DoubleWell(), {"chains": rows, "init": y[:, None]}),
    }


@pytest.mark.parametrize("case", large_runs())
def test_a_run_pins_no_large_array(emulator, small_blocks, case):
    (target, options), before = large_runs()[case](), Traffic.bytes_up
    short_run(target, sgmc.SGLD(1e-7), "cuda", draws=1, **options)
    assert max(emulator.pooled) <= BLOCK < Traffic.bytes_up - before


def test_steps_do_not_wait_for_their_uploads(emulator):
    X, y, *_ = regression()._density.rows
    before = Traffic.sets
    short_run(sgmc.MLP(X, y, 2), sgmc.SGLD(1e-4), "cuda", minibatch=8)
    assert Traffic.sets == before
