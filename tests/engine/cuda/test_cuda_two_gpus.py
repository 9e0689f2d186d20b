"""Arrays on another GPU than CuPy's current one. Work on them is refused, and never copied over."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda_cases import regression_data, short_run
from device_cases import each_library, put
from model_cases import logistic

import sgmc

X, y, _ = regression_data("logistic", 40, 3)
STEP = sgmc.SGLD(1e-3)
ELSEWHERE = r"is on GPU 1, but CuPy's current device is GPU 0.*with cupy.cuda.Device\(1\)"
MODELS = {
    "glm": sgmc.GLM,
    "network": lambda X, y: sgmc.MLP(X, y, 2),
    "model": lambda X, y: logistic(data=(X, y)),
}
each_model = pytest.mark.parametrize("build", MODELS.values(), ids=list(MODELS))


@pytest.fixture
def second(gpu):
    if gpu.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("there is only one GPU")
    return gpu.cuda.Device(1)


@each_library
@each_model
def test_a_model_is_not_built_on_it(gpu, second, build, library):
    with second:
        there = put(gpu, library, X)
    with pytest.raises(ValueError, match=rf"^(X|data\[0\]) {ELSEWHERE}"):
        build(there, y)


@each_model
def test_a_model_is_used_only_on_its_own_gpu(gpu, second, build):
    with second:
        model = build(gpu.asarray(X), y)
        trace = short_run(model, STEP, "cuda")
    np.testing.assert_allclose(trace.draws, short_run(build(X, y), STEP, "cuda").draws, atol=1e-6)
    for use in (
        lambda: short_run(model, STEP, "cuda"),
        lambda: sgmc.laplace(model),
        lambda: trace.stein_discrepancy(4),
    ):
        with pytest.raises(ValueError, match=ELSEWHERE):
            use()


@pytest.mark.parametrize("kind", ["glm", "model"])
def test_nor_is_its_density_evaluated_elsewhere(gpu, second, kind):
    with second:
        model = MODELS[kind](gpu.asarray(X), y)
    for method in (model.log_density, model.gradient):
        with pytest.raises(ValueError, match=ELSEWHERE):
            method(np.ones(model.dim))


def test_a_stored_run_is_not_taken_for_another_model(gpu, second, tmp_path):
    with second:
        model = MODELS["model"](gpu.asarray(X), y)
        short_run(model, STEP, "cuda", store=tmp_path)
    with pytest.raises(ValueError, match=ELSEWHERE):
        sgmc.load(tmp_path, model)


def test_what_is_read_on_the_host_may_come_from_any_gpu(gpu, second):
    with second:
        rows, labels, start = map(gpu.asarray, (X, y, X[0]))
    ours = short_run(sgmc.GLM(gpu.asarray(X), labels), STEP, "cuda", init=start)
    theirs = short_run(sgmc.GLM(gpu.asarray(X), y), STEP, "cuda", init=X[0])
    np.testing.assert_array_equal(ours.predict(rows), theirs.predict(X))


def test_an_answer_on_it_is_refused(gpu, second):
    def gradient(x):
        with second:
            return gpu.zeros(x.shape, float)

    with pytest.raises(ValueError, match=f"The result of gradient {ELSEWHERE}"):
        short_run(sgmc.Target(gradient, dim=2, vectorized=True), STEP, "cuda")


@pytest.mark.filterwarnings("ignore::sgmc.SamplingWarning")
@each_model
def test_a_chain_stays_on_its_gpu(gpu, second, build):
    options = {"warmup": 1, "chains": 2, "seed": 0, "backend": "cuda"}
    with second:
        model = build(gpu.asarray(X), y)
        chain, whole = (sgmc.Chain(model, STEP, **options) for _ in range(2))
        wanted = whole.advance(54)
    parts = [chain.advance(2)]
    with ThreadPoolExecutor(1) as thread:
        parts.append(thread.submit(chain.advance, 2).result())
    parts.append(chain.sample(50).draws)
    np.testing.assert_array_equal(np.concatenate(parts, axis=1), wanted)
    assert gpu.cuda.runtime.getDevice() == 0
