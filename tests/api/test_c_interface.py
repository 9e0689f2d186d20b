"""The C interface through ctypes, which holds it to the binary layout and not to the header."""

import ctypes as c
import gc
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_chain import BOUNDED, CASES, GAUSSIAN, WELL, expected

import sgmc

pointer_in = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(
    ("PyCapsule_GetPointer", c.pythonapi)
)
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)
DOUBLES = c.POINTER(c.c_double)


class Request(c.Structure):
    _fields_ = (
        ("lanes", c.c_int64),
        *((name, DOUBLES) for name in ("x", "gradient", "log_density")),
        ("noise", c.POINTER(c.c_float)),
        ("batch", c.c_int64),
        ("rows", c.POINTER(c.c_int64)),
        ("row_scale", DOUBLES),
    )


Evaluate = c.CFUNCTYPE(c.c_int, c.c_void_p, c.POINTER(Request))
Scalar = c.CFUNCTYPE(c.c_double, c.c_void_p, c.c_double, c.c_float)


class Target(c.Structure):
    _fields_ = (
        *((name, c.c_int32) for name in ("version", "real_bytes", "has_log_density", "noisy")),
        *((name, c.c_int64) for name in ("dim", "max_lanes", "scratch_bytes", "n_rows")),
        ("names", c.POINTER(c.c_char_p)),
        ("data", c.c_void_p),
        ("evaluate", Evaluate),
        ("scalar_gradient", Scalar),
    )


class Api(c.Structure):
    _fields_ = (
        ("wrap", c.PYFUNCTYPE(c.py_object, c.POINTER(Target), c.py_object)),
        ("open", c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_int64)),
        ("close", c.PYFUNCTYPE(c.c_int, c.c_void_p)),
        ("chains", c.CFUNCTYPE(c.c_int64, c.c_void_p)),
        ("dim", c.CFUNCTYPE(c.c_int64, c.c_void_p)),
        ("advance", c.CFUNCTYPE(c.c_int64, c.c_void_p, c.c_int64, c.c_void_p)),
    )


def table(dtype="float64"):
    return Api.from_address(pointer_in(sgmc._c_api(1, np.dtype(dtype).itemsize), b"sgmc.api"))


def drive(chain, limit, sizes, parts):
    dtype = chain.settings["dtype"]
    api = table(dtype)
    handle = api.open(chain, limit)
    for n in sizes:
        out = np.empty((api.chains(handle), max(n, 0), api.dim(handle)), dtype)
        parts.append(out[:, : api.advance(handle, n, out.ctypes.data)])
    api.close(handle)


def normal(data, request):
    r = request[0]
    for lane in range(r.lanes):
        r.gradient[lane] = -r.x[lane] + (r.noise[lane] if r.noise else 0)
        if r.log_density:
            r.log_density[lane] = -(r.x[lane] ** 2) / 2
    return 1


def capsule(evaluate=normal, **fields):
    struct = Target(version=1, real_bytes=8, dim=1, max_lanes=1, evaluate=Evaluate(evaluate))
    for name, value in fields.items():
        setattr(struct, name, value)
    return table().wrap(struct, struct)


DRIVEN = [CASES[name] for name in CASES if name not in ("bounded", "numpy", "replicas")]


@given(st.sampled_from(DRIVEN), st.lists(st.integers(0, 9), max_size=4), st.integers(0, 3))
def test_c_and_python_take_turns_on_one_chain(case, sizes, spare):
    target, sampler, options = case
    chain = sgmc.Chain(target, sampler, seed=1, warmup=spare * 3, **options)
    parts = []
    for _ in range(2):
        drive(chain, 1 + sum(sizes) + spare, [*sizes, 1], parts)
        assert np.array_equal(chain.position, parts[-1][:, -1])
        parts.append(chain.advance(2))
    whole = expected(target, sampler, chain.count, warmup=spare * 3, **options)
    assert np.array_equal(np.hstack(parts), whole.draws)


@pytest.mark.parametrize("sizes, made", [([3, 3, 1], [3, 2, 0]), ([2, -1, 1], [2, 0, 0])])
def test_asking_for_too_much_loses_nothing(sizes, made):
    chain, parts = sgmc.Chain(WELL, sgmc.SGLD(0.01), seed=1, warmup=0), []
    with pytest.raises(ValueError, match="more than the 5 draws"):
        drive(chain, 5, sizes, parts)
    assert [part.shape[1] for part in parts] == made
    whole = expected(WELL, sgmc.SGLD(0.01), sum(made) + 1, warmup=0)
    assert np.array_equal(np.hstack([*parts, chain.advance()]), whole.draws)


def test_close_raises_divergence_after_the_same_draws_as_sample():
    sampler, parts = sgmc.SGLD(0.2), []
    with pytest.raises(sgmc.DivergenceError) as whole:
        expected(WELL, sampler, 500, warmup=0)
    with pytest.raises(sgmc.DivergenceError) as driven:
        drive(sgmc.Chain(WELL, sampler, seed=1, warmup=0), 500, [1, 400, 5], parts)
    assert np.array_equal(np.hstack(parts), whole.value.trace.draws)
    assert (driven.value.chain, driven.value.iteration) == (
        whole.value.chain,
        whole.value.iteration,
    )


def test_what_cannot_be_opened():
    api, sampler = table(), sgmc.SGLD(0.01)
    chain = sgmc.Chain(GAUSSIAN, sampler, warmup=0)
    for wrong, draws, message in [
        (GAUSSIAN, 1, "opens an sgmc.Chain"),
        (chain, 0, "draws must be"),
        (sgmc.Chain(BOUNDED, sampler, warmup=0), 1, "has bounds"),
        (sgmc.Chain(*CASES["replicas"][:2], warmup=0), 1, "exchanges replicas"),
        (sgmc.Chain(WELL, sampler, warmup=0, backend="numpy"), 1, "cpu backend"),
        (sgmc.Chain(WELL, sampler, warmup=0, dtype="float32"), 1, "compiled for float64"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            api.open(wrong, draws)
    handle = api.open(chain, 1)
    for use in (chain.advance, lambda: api.open(chain, 1)):
        with pytest.raises(RuntimeError, match="being advanced already"):
            use()
    api.close(handle)
    assert chain.advance().shape == (4, 1, 2)
    with pytest.raises(ImportError, match="version 2"):
        sgmc._c_api(2, 8)


@pytest.mark.parametrize("lanes", [1, 3])
def test_a_capsule_moves_as_the_built_in_target_does(lanes, backend):
    names = (c.c_char_p * 1)("θ".encode())
    target, sampler = capsule(has_log_density=1, max_lanes=lanes, names=names), sgmc.HMC(0.9, 2)
    trace = expected(target, sampler, 20, backend=backend)
    assert trace.names == ("θ",)
    assert np.allclose(trace.draws, expected(sgmc.Gaussian(0, 1), sampler, 20).draws)


def test_noise_and_the_scalar_gradient():
    calls = []
    scalar = Scalar(lambda data, x, noise: calls.append(data) or noise - x)
    sampler, target = (
        sgmc.SGHMC(0.1, 1.0, n_steps=4),
        capsule(noisy=1, scalar_gradient=scalar, data=7),
    )
    draws = expected(target, sampler, 10, chains=1).draws
    assert np.allclose(draws, expected(sgmc.Gaussian(0, 1, 1.0), sampler, 10, chains=1).draws)
    assert set(calls) == {7}


def test_minibatches_move_as_those_of_a_regression(backend):
    y = np.random.default_rng(0).poisson(2, 30)

    def evaluate(data, request):
        r = request[0]
        rows, scale = (r.rows[: r.batch], r.row_scale[: r.batch]) if r.batch else (range(30), 1)
        r.gradient[0] = np.sum(scale * (y[rows] - np.exp(r.x[0]))) - r.x[0]
        return 1

    model = sgmc.GLM(np.ones((30, 1)), y, family="poisson", prior=sgmc.Normal(0, 1))
    options = dict(minibatch=7, init=0.0, backend=backend)
    draws = expected(capsule(evaluate, n_rows=30), sgmc.SGLD(1e-3), 10, **options).draws
    assert np.allclose(draws, expected(model, sgmc.SGLD(1e-3), 10, **options).draws)


def test_the_summary_says_where_the_target_came_from():
    summary = expected(capsule(normal), sgmc.SGLD(0.05), 20).summary()
    assert str(summary).startswith("Target from an extension, in ")


def test_a_failing_target_keeps_the_draws_so_far():
    def evaluate(data, request):
        return request[0].x[0] < 1.5 and normal(data, request)

    with pytest.raises(RuntimeError, match="returned 0") as caught:
        expected(capsule(evaluate), sgmc.SGLD(0.05), 5000, warmup=0)
    assert caught.value.trace.draws.size
    chain, parts = sgmc.Chain(capsule(evaluate), sgmc.SGLD(0.05), warmup=0, seed=1), []
    with pytest.raises(RuntimeError, match="returned 0"):
        drive(chain, 5000, [5000], parts)
    assert np.array_equal(parts[0], caught.value.trace.draws)


def test_a_wrong_gradient_is_noticed():
    def evaluate(data, request):
        normal(data, request)
        request[0].gradient[0] *= -1
        return 1

    with pytest.warns(sgmc.SamplingWarning, match="sign is wrong"):
        sgmc.Chain(capsule(evaluate, has_log_density=1), sgmc.SGLD(0.01), warmup=0)


@pytest.mark.parametrize(
    "fields, options, message",
    [
        (dict(version=2), {}, "version 2"),
        (dict(version=0), {}, "sgmc_new_target"),
        (dict(real_bytes=2), {}, "real_bytes"),
        (dict(dim=0), {}, "dim must be"),
        (dict(max_lanes=0), {}, "max_lanes must be"),
        (dict(scratch_bytes=-1), {}, "scratch_bytes must be"),
        ({}, dict(dtype="float32"), "compiled for float64"),
        ({}, dict(minibatch=5), "minibatch"),
        (dict(n_rows=9), dict(minibatch=sgmc.Minibatch(5, control_variate=1)), "control"),
        (dict(n_rows=9), dict(minibatch=sgmc.Minibatch(5, "weighted")), "Weighted"),
    ],
)
def test_a_bad_capsule_is_refused(fields, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sgmc.sample(capsule(**fields), sgmc.SGLD(0.1), **options)


def test_a_capsule_of_ones_own_needs_the_right_name():
    struct = Target(version=1, real_bytes=8, dim=1, max_lanes=1, evaluate=Evaluate(normal))
    names = b"sgmc.target", b"another"
    good, bad = (new_capsule(c.addressof(struct), name, None) for name in names)
    assert expected(good, sgmc.SGLD(0.1), 5).draws.shape == (4, 5, 1)
    with pytest.raises(TypeError, match=r"sgmc\.target"):
        sgmc.sample(bad)


def test_a_capsule_keeps_its_owner_only_as_long_as_it_is_needed():
    struct = Target(version=1, real_bytes=8, dim=1, max_lanes=1, evaluate=Evaluate(normal))
    owner = weakref.ref(struct)
    chain = sgmc.Chain(table().wrap(struct, struct), sgmc.SGLD(0.1), warmup=0)
    del struct
    drive(chain, 1, [1], [])
    assert owner()
    del chain
    gc.collect()
    assert not owner()
