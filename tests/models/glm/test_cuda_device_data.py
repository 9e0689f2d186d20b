"""Data that is already on the device, and the tuner's passes over it."""

import numpy as np
import pytest
import scipy.sparse
from cuda_cases import assert_matches_cpu, regression, regression_data, short_run
from support import FAMILIES, with_a_factor

import sgmc
from sgmc._adapt import batches, curvature
from sgmc._adapt.batches import prepare_batches
from sgmc._adapt.optimisation import EXACT
from sgmc._core.device import on_device
from sgmc._data.design import Design, DeviceCsr, DeviceDesign
from sgmc._engine import Langevin, Plan
from sgmc._engine.backends.cpu import CpuBackend
from sgmc._engine.backends.cuda.backend import CudaBackend
from sgmc._models.glm.derivatives import diagonals, expand_regression


def both_models(gpu, family="logistic", dtype="float64"):
    X, y, options = regression_data(family, 77, 5)
    X = X.astype(dtype)
    moved = {name: v if name == "family" else gpu.asarray(v) for name, v in options.items()}
    return sgmc.GLM(X, y, **options), sgmc.GLM(gpu.asarray(X), gpu.asarray(y), **moved)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_on_the_device_is_the_same_model(gpu, family, dtype):
    here, there = both_models(gpu, family, dtype)
    points = np.random.default_rng(0).normal(0.5, 0.1, (3, here.dim))
    assert repr(there) == repr(here)
    np.testing.assert_allclose(there.log_density(points), here.log_density(points), rtol=1e-10)
    np.testing.assert_allclose(there.gradient(points), here.gradient(points), atol=1e-9)
    assert_matches_cpu(there, sgmc.HMC(0.05, 2), dtype, reference=here)


def test_device_data_is_not_copied(gpu):
    X = gpu.asarray(np.arange(12, dtype="float32").reshape(6, 2))
    backend = CudaBackend(sgmc.GLM(X, [0, 1] * 3)._density, np.float32, 1)
    assert backend.binding.struct["X"]["values"].data.ptr == X.data.ptr


def test_strided_integers_are_converted(gpu):
    X, y = np.arange(24).reshape(2, 12).T % 5, [0, 1, 1] * 4
    there = sgmc.GLM(gpu.asarray(X.T.copy()).T, y)
    assert_matches_cpu(there, sgmc.SGLD(0.01), reference=sgmc.GLM(X, y))


def test_predictions_take_rows_on_the_device(gpu):
    trace, new = short_run(both_models(gpu, "softmax")[1], sgmc.SGLD(0.01), "cuda"), np.eye(5)
    np.testing.assert_array_equal(trace.predict(gpu.asarray(new)), trace.predict(new))


def test_bad_device_data_is_refused(gpu):
    X = np.ones((4, 2))
    with pytest.raises(ValueError, match="rows and columns of real numbers"):
        sgmc.GLM(gpu.asarray(X[None]), [0, 1, 0, 1])
    X[2, 1] = np.nan
    with pytest.raises(ValueError, match=r"Column 1 of X has 1 missing.*row 2"):
        sgmc.GLM(gpu.asarray(X), [0, 1, 0, 1])


@pytest.mark.parametrize("backend", ["cpu", "numpy"])
def test_other_backends_refuse_device_data(gpu, backend):
    with pytest.raises(ValueError, match="X is on the GPU"):
        short_run(both_models(gpu)[1], sgmc.SGLD(0.01), backend)


@pytest.mark.hardware
def test_pytorch_and_cupyx_matrices(hardware):
    import cupyx.scipy.sparse

    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    X, y, options = regression_data("logistic", 77, 5, sparse=True)
    for there in (torch.tensor(X.toarray(), device="cuda"), cupyx.scipy.sparse.csr_matrix(X)):
        model = sgmc.GLM(there, torch.tensor(y, device="cuda"), **options)
        assert_matches_cpu(model, sgmc.SGLD(0.01), reference=sgmc.GLM(X, y, **options))


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_tuners_passes_run_on_the_device(gpu, monkeypatch, family, sparse):
    here = regression(family, sparse=sparse)._density
    there = CudaBackend(here, np.float64, 1).density
    assert all(on_device(part) for part in there.rows if part is not None)
    for kind in (Design, DeviceDesign):
        monkeypatch.setattr(kind, "block_rows", lambda self, _=0: 30)

    def passes(model):
        fit, weighted = model.laplace(map), sgmc.Minibatch(8, "weighted", 2)
        x = fit.metric.centre
        # Columns this unequal in length make the pass whiten the rows first.
        skewed = fit.metric.refined(x, np.eye(model.dim) + 1e5 * np.eye(model.dim, k=model.dim - 1))
        return [
            x,
            fit.metric.sds,
            model.log_density(x[None]),
            model.gradient(x[None] + 0.1),
            expand_regression(model, skewed, map, concave=True).precision,
            np.add(*diagonals(model, x)[1:]),
            batches.prepare_batches(model, weighted, fit, map).alias["scale"][:, 0],
        ]

    for ours, theirs in zip(passes(there), passes(here), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-9 * np.abs(theirs).max())


def test_a_long_regression_finds_the_same_mode_on_the_device(gpu):
    here = regression("poisson", 20_000, 3, False)._density
    ours, theirs = (m.laplace(map).metric for m in (CudaBackend(here, np.float64, 1).density, here))
    assert np.abs(theirs.from_target(ours.centre)).max() < 0.3


def test_a_wide_sparse_mode_takes_few_passes_that_expand_the_rows(gpu, monkeypatch):
    prior = sgmc.Laplace(0, 0.3)
    here = regression("poisson", 40, curvature.DENSE_LIMIT + 1, True, prior=prior)._density
    there = CudaBackend(here, np.float64, 1).density
    expansions, expand = [], DeviceCsr.__getitem__
    monkeypatch.setattr(DeviceCsr, "__getitem__", lambda *a: expansions.append(1) or expand(*a))
    ours, theirs = (model.laplace(map).metric for model in (there, here))
    assert np.abs(theirs.from_target(ours.centre)).max() < 0.01
    assert 0 < len(expansions) <= 7


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_hazards_are_found_on_the_device(gpu, sparse):
    """Two rows that disagree share a coefficient, and float32 is too coarse for the response."""
    X = np.c_[np.ones(60), np.arange(60) < 2]
    y = 1e6 + np.r_[-20, 25, np.random.default_rng(0).normal(size=58)]
    prior = sgmc.Normal([1e6, 0], 30)
    here = sgmc.GLM(scipy.sparse.csr_array(X) if sparse else X, y, "student_t", prior)._density
    there, fit = CudaBackend(here, np.float32, 1).density, here.laplace(map)
    assert there.too_coarse(fit, np.float32) and here.too_coarse(fit, np.float32)
    assert there.laplace(map).warnings == fit.warnings and len(fit.warnings) == 1


@pytest.mark.parametrize("prior", [None, sgmc.Normal(0, 5)])
def test_an_arrow_and_exact_rows_match_the_cpu(gpu, prior):
    X, y = with_a_factor("poisson", 1500, 105)
    y[X[:, [5, 9]].sum(axis=1) > 0] = 0
    density = sgmc.GLM(X, y, "poisson", prior)._density
    found = []
    for kind in (CpuBackend, CudaBackend):
        with kind(density, np.float64, 1) as backend, np.errstate(all="ignore"):
            model = backend.density
            fit = model.laplace(map, EXACT)
            walls, minibatch = model.walls(fit.metric, 1.0, map), sgmc.Minibatch(32, "weighted", 2)
            batches = prepare_batches(model, minibatch, fit, map, walls)
            assert fit.metric.kind == "arrow" and batches.n_exact and batches.weighting.crowded
            plan = Plan(Langevin(1.0, 1.0), 0, model.limit(), batches, fit.metric)
            found.append(
                backend.gradients(plan, np.random.default_rng(0).normal(size=(3, model.dim)))
            )
    np.testing.assert_allclose(*found, atol=1e-3)
