"""The loops as plain array code, on the same random streams as the compiled ones."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sgmc._core import Array, Stream, streams
from sgmc._core.metric import rmsprop_scale

from .. import metropolis
from ..dynamics import Friction, Langevin, NoUTurn, SplitLeapfrog
from ..plan import Chunk, Outcome, Plan, State, Status
from . import Backend
from .numpy_nuts import Point, Trajectory, Tree


class NumpyBackend(Backend):
    def iterate(self, plan: Plan, state: State, chunk: Chunk, rows: Array, draws: Array) -> Outcome:
        loops = Loops(self, plan, state, chunk)
        take_iteration = getattr(loops, plan.dynamics.loop)
        for iteration in range(chunk.first, chunk.end):
            loops.iteration = iteration
            try:
                take_iteration(rows[(iteration - chunk.first) % len(rows)])
            except BaseException as error:
                return Outcome(iteration, 0, Status.FAILED, error)
            inside = (np.abs(state.position) <= plan.limit).all(axis=1)
            if not inside.all():
                return Outcome(iteration, int(inside.argmin()), Status.DIVERGED)
            draw, skipped = divmod(iteration - chunk.next_kept, chunk.thin)
            if draw >= 0 and not skipped:
                draws[:, draw] = np.hstack([loops.to_target(state.position), loops.records])
        return Outcome(chunk.end)

    def gradients(self, plan: Plan, points: Array, first_index: int = 0) -> Array:
        state = State.at(plan.rungs[0], points[:1], self.dtype)
        gradient = Loops(self, plan, state, Chunk(0, 0, 0, 1)).gradient
        return np.concatenate([gradient(u[None], i) for i, u in enumerate(points, first_index)])

    def work(self, plan: Plan) -> float:
        return 5 * super().work(plan) + 2e4 * plan.dynamics.n_steps


class Loops:
    """All the chains, in the course of one chunk. A loop's method takes one iteration."""

    def __init__(self, backend: Backend, plan: Plan, state: State, chunk: Chunk) -> None:
        self.density, self.dtype = backend.density, backend.dtype
        self.plan, self.dynamics, self.state, self.chunk = plan, plan.dynamics, state, chunk
        self.numbers = chunk.first_chain + np.arange(len(state.position))
        self.iteration, self.anchored_at = chunk.first, -1
        # At the chains' positions, if the last iteration found them.
        self.known_gradient: Array | None = None
        self.known_log_density: Array | None = None
        self.records = np.empty((len(self.numbers), len(self.dynamics.recorded)))

    def langevin(self, row: Array) -> None:
        assert isinstance(self.dynamics, Langevin)
        drift, spread = row
        x, z = self.state.position, self.normals(Stream.NOISE, self.iteration)
        g = self.gradient(x, self.iteration)
        self.learn_scale(g)
        s = self.scale()
        if self.dynamics.positive:
            spread = spread * np.sqrt(np.maximum(x, 0))
        x += s * (drift * s * g + spread * z)

    def friction(self, row: Array) -> None:
        dynamics, x, p = self.dynamics, self.state.position, self.state.momentum
        assert isinstance(dynamics, Friction)
        (redrawn_sd, first_kick, h, T), moves = row[:4, 0], row[4:].reshape(dynamics.moves, 6, -1)
        if dynamics.refresh or self.iteration == 0:
            p[:] = redrawn_sd * self.normals(Stream.MOMENTUM, self.iteration)
        start, g, work = x.copy(), np.zeros_like(x), np.zeros(len(x))
        for step in range(dynamics.n_steps):
            index = self.iteration * dynamics.n_steps + step
            for number, (xp, xg, xz, pp, pg, pz) in enumerate(moves):
                if number == dynamics.kicked:
                    g = self.gradient(x, index)
                    self.learn_scale(g)
                    g = first_kick * g if dynamics.refresh and step == 0 else g
                z, s = self.normals(Stream.NOISE, index * len(moves) + number), self.scale()
                if dynamics.thermostat:
                    self.thermostat_move(h, T, g, pz * z)
                    continue
                x += s * (xp * p + xg * s * g + xz * z)
                moved = pp * p + pg * s * g + pz * z
                if dynamics.metropolis and number == dynamics.kicked:
                    work += h / 2 * (g * (p + moved)).sum(axis=1, dtype=float)
                p[:] = moved
        if dynamics.metropolis:
            before, after = self.current_log_density(start), self.log_density(x)
            accepted = self.test(work + (before - after), T)
            x[~accepted] = start[~accepted]
            self.known_log_density = np.where(accepted, after, before)

    def thermostat_move(self, h: float, T: float, g: Array, noise: Array) -> None:
        x, p, C = self.state.position, self.state.momentum, self.state.memory[:, :1]
        kicked = p + h * g
        C += h / 2 * (np.square(kicked, dtype=float).mean(axis=1, keepdims=True) - T)
        p[:] = np.exp(-h * C) * kicked + noise
        x += h / 2 * (kicked + p)
        C += h / 2 * (np.square(p, dtype=float).mean(axis=1, keepdims=True) - T)

    def leapfrog(self, row: Array) -> None:
        h, momentum_sd, temperature, length = row[:, 0]
        start, index = self.state.position, self.iteration * self.dynamics.gradients
        if (start_g := self.known_gradient) is None:
            start_g = self.gradient(start, index)
        before = self.current_log_density(start)
        start_p = momentum_sd * self.normals(Stream.MOMENTUM, self.iteration)
        x, p, g = start, start_p, start_g
        for step in range(1, int(length) + 1):
            p = p + h * g / 2
            x = x + h * p
            g = self.gradient(x, index + step)
            p = p + h * g / 2
        after, accepted = self.log_density(x), np.ones(len(x), bool)
        if self.dynamics.metropolis:
            kinetic = (np.square(p, dtype=float) - np.square(start_p, dtype=float)).sum(axis=1) / 2
            accepted = self.test(kinetic + (before - after), temperature)
        start[accepted] = x[accepted]
        if not (self.plan.batches or self.density.gradient_noise):
            self.known_gradient = np.where(accepted[:, None], g, start_g)
            self.known_log_density = np.where(accepted, after, before)

    def split(self, row: Array) -> None:
        assert isinstance(self.dynamics, SplitLeapfrog)
        self._draw_each(partial(Trajectory, self.dynamics), row)

    def nuts(self, row: Array) -> None:
        assert isinstance(self.dynamics, NoUTurn)
        self._draw_each(partial(Tree, self.dynamics), row)

    def _draw_each(self, make: Callable[..., Trajectory], row: Array) -> None:
        """Chains split their steps differently, and so take their trajectories in turn."""
        u, momenta = self.state.position, self.normals(Stream.MOMENTUM, self.iteration)
        for k, chain in enumerate(self.numbers.tolist()):
            trajectory = make(row[:, 0], self.evaluate, partial(self.leaf, chain))
            start = Point(u[k].copy(), np.sqrt(row[0]) * momenta[k], *self.evaluate(u[k]))
            drawn = trajectory.draw(start)
            u[k], self.records[k], found = drawn.x, trajectory.record(drawn), trajectory.tallies()
            self.state.tallies[k] += [found[name] for name in self.dynamics.tallied]

    def leaf(self, chain: int, number: int) -> Array:
        return streams.words(self.plan.key, Stream.NOISE, chain, 2**32 * self.iteration + number)

    def evaluate(self, u: Array) -> tuple[Array, float]:
        """The gradient and the log density at one point, on all the data."""
        x, metric = self.to_target(u[None]), self.plan.metric
        value, g = self.density.log_density_and_gradient(x)
        if metric:
            value, g = value + metric.log_jacobian(x), metric.gradient_in(x, g)
        return g[0].astype(self.dtype), float(value[0])

    def subsampled(self, row: Array) -> None:
        density, plan, u = self.density, self.plan, self.state.position
        assert isinstance(density, metropolis.HasRowBounds)
        keep, spread, pull = row[:3, 0]
        proposals = keep * u + spread * self.normals(Stream.MOMENTUM, self.iteration)
        moves = zip(np.stack([u, proposals], axis=1), self.numbers.tolist(), strict=True)
        test = partial(metropolis.subsampled_log_ratio, density, plan)
        log_ratio, rows = np.array([test(move, chain, self.iteration) for move, chain in moves]).T
        accepted = self.test(pull * (u * u - proposals**2).sum(axis=1) - log_ratio, 1, rows=rows)
        u[accepted] = proposals[accepted]

    def test(self, energy_error: Array, temperature: float, **counted: Array) -> Array:
        """Which chains accept. The tallies gain the verdict, and whatever else was `counted`."""
        uniform = streams.uniforms(self.plan.key, Stream.ACCEPT, self.numbers, self.iteration)
        found = metropolis.decide(energy_error, temperature, uniform) | counted
        self.state.tallies[:] += np.stack([found[name] for name in self.dynamics.tallied], axis=1)
        return found["acceptance"]

    def gradient(self, u: Array, index: int) -> Array:
        x, plan, batches = self.to_target(u), self.plan, self.plan.batches
        if batches is None:
            g = self.density.gradient(x)
        else:
            batch = batches.draw(plan.key, len(x), index, self.chunk.first_chain)
            g = self.density.batch_gradient(x, *batch, batches.expansion)
            if batches.recentre:
                anchor, whole = np.hsplit(self.state.memory[:, -2 * self.density.dim :], 2)
                if self.iteration % batches.recentre == 0 and self.anchored_at < self.iteration:
                    anchor[:], whole[:] = x, self.density.gradient(x)
                    self.anchored_at = self.iteration
                g = g + (whole - self.density.batch_gradient(anchor, *batch, None))
        if self.density.gradient_noise:
            g = g + self.density.gradient_noise * self.normals(Stream.GRADIENT_NOISE, index)
        return (plan.metric.gradient_in(x, g) if plan.metric else g).astype(self.dtype, copy=False)

    def learn_scale(self, g: Array) -> None:
        if rate := self.dynamics.learning_rate(self.chunk.warming_up):
            squares = self.state.memory[:, : self.density.dim]
            squares += rate * (g * g - squares)

    def scale(self) -> Array | int:
        rmsprop = self.dynamics.rmsprop
        return rmsprop_scale(rmsprop, self.state.memory[:, : self.density.dim]) if rmsprop else 1

    def current_log_density(self, u: Array) -> Array:
        return self.log_density(u) if self.known_log_density is None else self.known_log_density

    def log_density(self, u: Array) -> Array:
        if not self.dynamics.metropolis:
            return np.zeros(len(u))
        x, metric = self.to_target(u), self.plan.metric
        return self.density.log_density(x) + (metric.log_jacobian(x) if metric else 0)

    def to_target(self, u: Array) -> Array:
        return self.plan.metric.to_target(u) if self.plan.metric else u

    def normals(self, stream: Stream, index: int) -> Array:
        chains, dim = self.state.position.shape
        z = streams.normals(self.plan.key, stream, chains, index, dim, self.chunk.first_chain)
        return z.astype(self.dtype)
