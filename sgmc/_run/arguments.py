"""From the caller's arguments to a Run that has yet to be tuned."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from sgmc._core import streams
from sgmc._core.density import Density
from sgmc._core.minibatch import Minibatch, check_minibatch
from sgmc._core.validation import Array, finite_array, one_of, whole, whole_or_none
from sgmc._engine.backends import BACKENDS
from sgmc._samplers.base import Sampler

from .limits import check_sizes
from .run import Run


def new_run(
    density: Density,
    sampler: Sampler | None,
    *,
    draws: int | None,
    warmup: int | None,
    thin: int,
    chains: int,
    init: Any,
    minibatch: int | Minibatch | None,
    seed: Any,
    backend: str,
    dtype: Any,
    threads: int | None,
    check: bool,
) -> Run:
    if sampler is not None and not isinstance(sampler, Sampler):
        raise TypeError(f"sampler must be a sampler such as sgmc.SGLD(), not {sampler!r}.")
    chosen = ["seed"] if seed is None else []
    if draws is None and density.default_draws != Density.default_draws:
        chosen.append("draws")
    chains = whole("chains", chains)
    one_of("backend", backend, BACKENDS)
    run = Run(
        density,
        sampler,
        draws=whole("draws", density.default_draws if draws is None else draws),
        warmup=whole_or_none("warmup", warmup, 0),
        thin=whole("thin", thin),
        chains=chains,
        init=None,
        minibatch=check_minibatch(minibatch, density.n_rows),
        seed=streams.resolve_seed(seed),
        backend=backend,
        dtype=None if dtype is None else _check_dtype(dtype),
        threads=whole_or_none("threads", threads),
        check=bool(check),
        chosen=tuple(chosen),
    )
    # The sizes come first, since a start for each of too many chains would take the memory.
    check_sizes(run)
    return run if init is None else replace(run, init=check_init(density, init, chains))


def _check_dtype(dtype: Any) -> str:
    with suppress(TypeError):
        dtype = np.dtype(dtype).name
    one_of("dtype", dtype, ("float64", "float32"))
    return dtype


def check_init(density: Density, init: Any, chains: int, name: str = "init") -> Array:
    init = finite_array(name, density.joined(init, name))
    shape = init.shape
    if not shape:
        init = np.full(density.dim, init)
    elif density.dim == 1 and shape == (chains,):
        init = np.reshape(init, (chains, 1))
    elif shape not in ((density.dim,), (1, density.dim), (chains, density.dim)):
        raise ValueError(
            f"{name} has shape {shape}. Give one point, shaped {(density.dim,)}, or one for each "
            f"chain, shaped {(chains, density.dim)}."
        )
    return density.unconstrain(init, name)[0]
