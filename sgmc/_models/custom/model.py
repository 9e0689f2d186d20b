"""Posteriors from the caller's own likelihood, prior and data."""

from typing import Any

from sgmc._core import BaseTarget

from .checks import PosteriorChecks
from .convention import Function, Names, check_functions
from .likelihood import CompiledLikelihood, PythonLikelihood
from .low_level import is_low_level
from .moving import MovesToDevice
from .named import start_from
from .posterior import ModelPrior


class ModelDensity(PosteriorChecks, MovesToDevice):
    def cuda_binding(self) -> type:
        from .cuda import PosteriorBinding

        return PosteriorBinding


class Model(BaseTarget):
    """A posterior from your own likelihood. sgmc draws the batches, and applies N/n itself.

    gradient, log_likelihood
        Functions of one point and a batch of n rows: f(theta, rows) if `data` is an array,
        f(theta, X, y) if it is the tuple (X, y), and f(theta, batch) with a dict of arrays if it is
        a dict or a frame. They return a result FOR EACH ROW, never a sum: n log likelihoods, and
        their gradients shaped (n, dim). Give either, or best both. The Metropolis test needs
        `log_likelihood`. With no `gradient`, central differences stand in, at 2 dim calls each.
        They may instead be compiled functions of ONE row, as for Target, with the signature
        int (int64_t dim, double *x, double *row, double *out, void *user_data).
    data
        An array, a tuple or dict of arrays with the same number of rows, or a frame. The functions
        get copies of its rows, in float64, int64 or bool. If any array is on a GPU, the rest join
        it there, the functions get CuPy arrays, and only backend="cuda" can sample the model.
    dim, names
        The length of theta, and a name for each coordinate.
    parameters
        In place of those, names with shapes, such as {"mu": (), "theta": (8,)}. The point is then
        a dict of those, and so is a gradient, with entries shaped (n, *shape) or else a plain 0.
        An array of floats in place of a shape is where the chains start. Dicts, lists and tuples
        may be nested, and the point is then nested alike. A leaf is named by its path, as in
        "layers.0.bias". In `prior`, `bounds` and `init`, a subtree stands for each of its leaves.
    prior
        A prior such as Normal(0, 10) for all coordinates, or a dict of them by name. It is cut to
        the bounds. None is flat.
    log_prior, prior_gradient
        A prior of your own, as functions of the point, which multiplies any `prior`.
    bounds
        A (low, high) pair for each coordinate, or a dict of pairs by name, with None for an open
        side. The functions and the draws stay in your units.

    For example, the mean of normal data:

        model = sgmc.Model(lambda mu, y: y - mu, data=y, dim=1, prior=sgmc.Normal(0, 10))

    `from_jax`, `from_torch` and `from_sympy` need no gradient.
    """

    def __init__(
        self,
        gradient: Function | None = None,
        log_likelihood: Function | None = None,
        *,
        data: object,
        dim: int | None = None,
        parameters: object = None,
        prior: object = None,
        log_prior: Function | None = None,
        prior_gradient: Function | None = None,
        bounds: object = None,
        names: Names = None,
    ) -> None:
        if gradient is None and log_likelihood is None:
            raise ValueError("Model needs a gradient, a log_likelihood, or both.")
        check_functions(log_prior=log_prior, prior_gradient=prior_gradient)
        self._hold(model := ModelDensity(data, dim, parameters, bounds, names))
        convention, given = model.convention, (gradient, log_likelihood)
        kind = CompiledLikelihood if any(map(is_low_level, given)) else PythonLikelihood
        likelihood = kind(convention, *given)
        model.assemble(likelihood, ModelPrior(convention, prior, log_prior, prior_gradient))

    @classmethod
    def from_jax(
        cls,
        log_likelihood: Function,
        *,
        data: object,
        dim: int | None = None,
        parameters: object = None,
        prior: object = None,
        log_prior: Function | None = None,
        bounds: object = None,
        names: Names = None,
    ) -> "Model":
        """From a JAX function that gives each row's log likelihood. It is run in float64.

        The other arguments are those of Model, but for the two gradients. `log_prior` is a JAX
        function too. A sparse matrix in `data` arrives as dense rows. `parameters` may be any
        pytree of arrays, such as Flax's net.init(key, X), and trace[...] gives draws in that tree.
        """
        from . import jax

        check_functions(log_likelihood=log_likelihood, log_prior=log_prior)
        model = ModelDensity(data, dim, parameters, bounds, names)
        convention = model.convention
        own = jax.Differentiated("log_prior", log_prior, convention.named) if log_prior else None
        likelihood = jax.JaxLikelihood(convention.on_batch(log_likelihood), convention, own)
        model.assemble_derived(likelihood, prior, own)
        return cls._of(model)

    @classmethod
    def from_torch(
        cls,
        log_likelihood: Function,
        *,
        data: object,
        module: object = None,
        dim: int | None = None,
        parameters: object = None,
        prior: object = None,
        log_prior: Function | None = None,
        bounds: object = None,
        names: Names = None,
        dtype: Any = "float64",
    ) -> "Model":
        """From a PyTorch function that gives each row's log likelihood.

        With `module=net`, it is called as f(net, X, y), and the module's parameters are sampled, by
        name, from their present values. A module whose forward(X, y) gives the log likelihoods may
        be passed as the function. sgmc works on a copy, in eval mode, so a BatchNorm must have
        been trained.

        Tensors are float64, or float32 with dtype="float32". The other arguments are those of
        Model, but for the two gradients. `log_prior` is a PyTorch function too.
        """
        from . import torch

        check_functions(log_likelihood=log_likelihood, log_prior=log_prior)
        dtype = torch.read_dtype(dtype)
        if sampled := torch.find_module(log_likelihood, module, dtype):
            parameters = sampled.shapes(dim, parameters, names)
        model = ModelDensity(data, dim, parameters, bounds, names)
        convention = model.convention
        if sampled:
            start_from(model, sampled.start, "The module")
            model.warnings += sampled.warnings
        function = sampled.on_batch(convention) if sampled else convention.on_batch(log_likelihood)
        own = log_prior and torch.Differentiated("log_prior", log_prior, dtype, convention.named)
        model.assemble_derived(torch.TorchLikelihood(function, convention, dtype), prior, own)
        return cls._of(model)

    @classmethod
    def from_sympy(
        cls,
        log_likelihood: object,
        symbols: object,
        *,
        data: object,
        prior: object = None,
        log_prior: object = None,
        bounds: object = None,
    ) -> "Model":
        """A posterior from one row's log likelihood in SymPy, which sgmc compiles to machine code.

        `symbols` lists the parameters. Every other symbol is a column of `data`, which is a frame
        with columns of those names, or a dict of arrays by symbol. A matrix goes under a tuple of
        symbols, or under an IndexedBase X whose X[j] is column j. `prior` is a prior such as
        Normal(0, 10), or a dict of them by symbol, and `log_prior` an expression that multiplies
        it. Bounds and backends are as for Target.from_sympy.

        A column of whole numbers may choose among parameters, as in a hierarchical model:

            alpha, (group, y) = sympy.IndexedBase("alpha", shape=(8,)), sympy.symbols("group y")
            term = -((y - alpha[group]) ** 2) / 2    # groups count from 0
            model = sgmc.Model.from_sympy(term, [alpha], data=frame, prior=sgmc.Normal(0, 10))
        """
        from .symbolic.densities import ExpressionModel

        return cls._of(ExpressionModel(log_likelihood, symbols, data, prior, log_prior, bounds))
