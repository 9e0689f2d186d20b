"""The three loops as plain array code, on the same random streams as the compiled ones."""

import numpy as np

from .. import metropolis, streams
from ..plan import Chunk, Outcome, Plan, State, Status
from ..streams import Stream
from ..validation import Array
from .base import Backend


class NumpyBackend(Backend):
    _first_chain = 0

    def advance(self, plan: Plan, state: State, chunk: Chunk, rows: Array, draws: Array) -> Outcome:
        iterate = getattr(self, plan.dynamics.loop)
        self._first_chain = chunk.first_chain
        self._carried: tuple[Array, Array] | None = None
        for iteration in range(chunk.first, chunk.end):
            try:
                iterate(plan, state, iteration, rows[(iteration - chunk.first) % len(rows)])
            except BaseException as error:
                return Outcome(iteration, 0, Status.FAILED, error)
            inside = (np.abs(state.position) <= plan.limit).all(axis=1)
            if not inside.all():
                return Outcome(iteration, int(inside.argmin()), Status.DIVERGED)
            draw, skipped = divmod(iteration - chunk.next_kept, chunk.thin)
            if draw >= 0 and not skipped:
                draws[:, draw] = self._mapped(plan, state.position)
        return Outcome(chunk.end)

    def langevin(self, plan: Plan, state: State, iteration: int, row: Array) -> None:
        drift, spread = row
        x = state.position
        z = self._normals(plan, Stream.NOISE, x, iteration)
        g = self._gradient(plan, x, iteration)
        if getattr(plan.dynamics, "positive", False):
            x[:] = np.abs(x + drift * g + spread * np.sqrt(x) * z)
        else:
            x += drift * g + spread * z

    def friction(self, plan: Plan, state: State, iteration: int, row: Array) -> None:
        xp, xg, xz, pp, pg, pz, redrawn_sd, first_kick = row
        x, p, dynamics = state.position, state.momentum, plan.dynamics
        if dynamics.refresh or iteration == 0:
            p[:] = redrawn_sd * self._normals(plan, Stream.MOMENTUM, x, iteration)
        for step in range(dynamics.n_steps):
            index = iteration * dynamics.n_steps + step
            z = self._normals(plan, Stream.NOISE, x, index)
            g = self._gradient(plan, x, index)
            if dynamics.refresh and step == 0:
                g = first_kick * g
            x += xp * p + xg * g + xz * z
            p[:] = pp * p + pg * g + pz * z

    def leapfrog(self, plan: Plan, state: State, iteration: int, row: Array) -> None:
        h, momentum_sd, temperature, length = row[:, 0]
        start, index = state.position, iteration * (plan.dynamics.n_steps + 1)
        start_g, start_density = self._carried or (
            self._gradient(plan, start, index),
            self._log_density(plan, start),
        )
        start_p = momentum_sd * self._normals(plan, Stream.MOMENTUM, start, iteration)
        x, p, g = start, start_p, start_g
        for step in range(1, int(length) + 1):
            p = p + h * g / 2
            x = x + h * p
            g = self._gradient(plan, x, index + step)
            p = p + h * g / 2
        density = self._log_density(plan, x)
        accepted = np.ones(len(x), bool)
        if plan.dynamics.metropolis:
            kinetic = (np.square(p, dtype=float) - np.square(start_p, dtype=float)).sum(axis=1) / 2
            uniform = streams.uniforms(plan.key, Stream.ACCEPT, self._chains(x), iteration)
            error = kinetic + (start_density - density)
            accepted = metropolis.decide(error, temperature, uniform, state.tallies)
        state.position[accepted] = x[accepted]
        if not (plan.batches or self.target.gradient_noise):
            self._carried = (
                np.where(accepted[:, None], g, start_g),
                np.where(accepted, density, start_density),
            )

    def gradients(self, plan: Plan, points: Array, first_index: int = 0) -> Array:
        self._first_chain = 0
        numbered = enumerate(points, first_index)
        return np.concatenate([self._gradient(plan, point[None], i) for i, point in numbered])

    def work(self, plan: Plan) -> float:
        return 5 * super().work(plan) + 2e4 * plan.dynamics.n_steps

    def _gradient(self, plan: Plan, u: Array, index: int) -> Array:
        x, batches = self._mapped(plan, u), plan.batches
        if batches is None:
            g = self.target._gradient(x)
        else:
            rows, scale = batches.draw(plan.key, len(x), index, self._first_chain)
            g = self.target._batch_gradient(x, rows, scale, batches.expansion)
        if self.target.gradient_noise:
            z = self._normals(plan, Stream.GRADIENT_NOISE, x, index)
            g = g + self.target.gradient_noise * z
        return (plan.basis.pull(g) if plan.basis else g).astype(self.dtype, copy=False)

    def _log_density(self, plan: Plan, u: Array) -> Array:
        if not plan.dynamics.metropolis:
            return np.zeros(len(u))
        return self.target._log_density(self._mapped(plan, u))

    def _mapped(self, plan: Plan, u: Array) -> Array:
        return plan.basis.to_target(u) if plan.basis else u

    def _normals(self, plan: Plan, stream: Stream, like: Array, index: int) -> Array:
        chains, dim = like.shape
        z = streams.normals(plan.key, stream, chains, index, dim, self._first_chain)
        return z.astype(self.dtype)

    def _chains(self, like: Array) -> Array:
        return self._first_chain + np.arange(len(like))
