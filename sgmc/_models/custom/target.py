"""Targets given as the caller's own functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sgmc._core import BaseTarget

from .convention import BOTH, Function, Names, check_functions
from .named import read_named, start_from
from .posterior import Differentiable
from .target_density import FunctionDensity


class TargetDensity(FunctionDensity):
    def cuda_binding(self) -> type:
        from .cuda import FunctionBinding

        return FunctionBinding


class Target(BaseTarget):
    """A density given by the gradient of its LOG DENSITY, by the log density, or best by both.

    Each function gets a new array shaped (dim,), or (n, dim) if `vectorized`, and may keep or
    change it. The Metropolis test needs `log_density`. With no `gradient`, central differences
    stand in, at 2 dim calls each. With backend="cuda" they get CuPy arrays, and return arrays on
    the GPU from any library with DLPack.

    Most of the work of a gradient is often that of the log density too. `log_density_and_gradient`
    is one function that returns the pair, in that order. It may stand alone. Either of the other
    two is then called only where its result alone is needed.

    A function may instead be compiled: a scipy.LowLevelCallable, or a bare Numba cfunc, ctypes or
    cffi function. If all are, chains run on threads without the GIL. The signatures are

        int (int64_t dim, double *x, double *out, void *user_data)
        int (int64_t dim, double *x, double *log_density, double *gradient, void *user_data)

    The first writes the gradient, or the one log density, to `out`, and the second writes both.
    They return 1, or 0 to end the run with an error. See also `from_jax`, `from_torch`,
    `from_sympy` and `from_cuda`.

    `bounds` holds a (low, high) pair for each coordinate, or a dict of pairs by name, with None for
    an open side. The functions and the draws stay in the caller's units. `names` gives each
    coordinate a name, for trace[name] and the summary. For example, a standard normal:

        target = sgmc.Target(lambda x: -x, lambda x: -(x @ x) / 2, dim=3)
    """

    def __init__(
        self,
        gradient: object = None,
        log_density: object = None,
        *,
        dim: int,
        log_density_and_gradient: object = None,
        vectorized: bool = False,
        bounds: object = None,
        names: Names = None,
    ) -> None:
        functions = {
            "gradient": gradient,
            "log_density": log_density,
            BOTH: log_density_and_gradient,
        }
        self._hold(TargetDensity(functions, dim, bounds, names, vectorized=vectorized))

    @classmethod
    def from_sympy(cls, log_density: object, symbols: object, *, bounds: object = None) -> "Target":
        """A density from a SymPy expression, which sgmc differentiates and compiles.

        `symbols` lists the parameters in order, and gives them their names. An IndexedBase with a
        shape stands for all its entries, and its draws come back in that shape. `bounds` is a
        (low, high) pair for each coordinate, or a dict of pairs by symbol. A symbol that was
        declared positive or negative is bounded by zero, unless `bounds` says otherwise.

        The cpu backend needs a C compiler, "cuda" compiles for the GPU, and "numpy" needs neither.
        Import sgmc.symbolic for softplus, logsumexp and loggamma.
        """
        from .symbolic.densities import ExpressionTarget

        return cls._of(ExpressionTarget(log_density, symbols, bounds))

    @classmethod
    def from_cuda(
        cls,
        source: str,
        *,
        dim: int,
        data: object = None,
        bounds: object = None,
        names: Names = None,
    ) -> "Target":
        """A density for backend="cuda", from CUDA C++ that defines either or both of

            __device__ int gradient(int dim, const real *x, real *out, const real *data)
            __device__ int log_density(int dim, const real *x, double *out, const real *data)

        `real` is double or float, as the run's dtype is. One thread calls them for each chain.
        They write to `out` and return 1, or 0 to end the run with an error. `data` is an array of
        numbers, which they see flattened in C order. `bounds` and `names` are as for Target.
        """
        from .cuda import DeviceFunctions

        return cls._of(DeviceFunctions(source, dim, data, bounds, names))

    @classmethod
    def from_jax(
        cls,
        log_density: Function,
        *,
        dim: int | None = None,
        parameters: object = None,
        bounds: object = None,
        names: Names = None,
    ) -> "Target":
        """From a JAX function of one point, shaped (dim,), that gives its log density.

        It is differentiated, compiled and run in float64. `bounds` and `names` are as for Target.
        `parameters` may stand in place of `dim` and `names`, as for Model.
        """
        from . import jax

        check_functions(log_density=log_density)
        derive = partial(jax.Differentiated, "log_density", log_density, vectorized=True)
        return cls._derived(derive, dim, parameters, bounds, names, vectorized=True)

    @classmethod
    def from_torch(
        cls,
        log_density: Function,
        *,
        dim: int | None = None,
        parameters: object = None,
        bounds: object = None,
        names: Names = None,
        dtype: object = "float64",
    ) -> "Target":
        """From a PyTorch function of one point, shaped (dim,), that gives its log density.

        It is differentiated, and given tensors of `dtype`, "float64" or "float32". `bounds` and
        `names` are as for Target. `parameters` may stand in place of `dim` and `names`, as for
        Model.
        """
        from . import torch

        check_functions(log_density=log_density)
        derive = partial(torch.Differentiated, "log_density", log_density, torch.read_dtype(dtype))
        return cls._derived(derive, dim, parameters, bounds, names, vectorized=False)

    @classmethod
    def from_pymc(cls, model: object) -> "Target":
        """From a PyMC or a Bambi model whose free variables are all continuous.

        Its log density and gradient are compiled here, by Numba, on the data that it has now. After
        pm.set_data, call this again. A trace has the model's variables and deterministics by name,
        in its own units, and `init` takes a dict of the same kind.
        """
        from .pymc.density import PyMCDensity

        return cls._of(PyMCDensity(model))

    @classmethod
    def _derived(
        cls,
        derive: Callable[[Function | None], Differentiable],
        dim: Any,
        parameters: object,
        bounds: object,
        names: Names,
        *,
        vectorized: bool,
    ) -> "Target":
        """`derive` is given what turns a flat point into the caller's, if those differ."""
        named, initial = read_named("Target", dim, parameters, names)
        if named:
            names, bounds = named.names(), named.bounds_by_coordinate(bounds)
            dim = len(names)
        own = derive(named.unpack if named else None)
        target = cls(
            own.gradient,
            own.value,
            dim=dim,
            log_density_and_gradient=own.value_and_gradient,
            vectorized=vectorized,
            bounds=bounds,
            names=names,
        )
        if named:
            target._density.shapes, target._density.tree = named.shapes, named.tree
            start_from(target._density, initial, "parameters")
        return target
