"""Choosing the fewest steps that cross a density whose width is known."""

import math
from dataclasses import replace
from functools import partial

from sgmc._core import Array
from sgmc._engine import Dynamics, SplitLeapfrog

from .adjusted import LOOK, MOST_STEPS, SELDOM, LeapfrogTuner
from .mixing import mixing
from .reshaping import on_the_mean
from .trees import SPLITS, TreeTuner

# A trajectory's mean time, for a width of 1. It is a little over a quarter period, where a draw
# forgets both its sign and its size.
TIME = 1.7
# Up to this width every direction has about one period, and so the time need vary only a little.
EVEN = 1.5
# Shares of trajectories that may be rejected. Those that come with splits are from narrow places,
# where they come in runs, and so fewer of them will do.
MOST_REJECTED, MOST_STUCK = 0.12, 0.08
# A trajectory is split if its energy varies by more than this, as one seldom does by chance.
TOLERANCE = 2.0
# A longer path must prove itself, since chains in different modes look wide too.
FIRST_STEPS = 48
# Splitting is of no use if this share of trajectories is split, and as many are still rejected.
FUTILE = 0.25
# Iterations that try a number of steps.
TRIAL = 20
# A rate of mixing that shows a density to be near the standard normal.
BRISK = 0.7


def _splitting(rotates: bool, step: float, length: int) -> Dynamics:
    return SplitLeapfrog(
        step,
        1.0,
        n_steps=length,
        refresh=True,
        metropolis=True,
        rotates=rotates,
        splits=min(SPLITS, round(math.log2(4 * MOST_STEPS / length))),
        tolerance=TOLERANCE,
    )


def tune_path(trees: TreeTuner) -> tuple[LeapfrogTuner, int] | None:
    """In the metric that these trees have learned. Returns a finished tuner, and the iterations
    that a draw should take. None if shorter steps do not help, as on a wrong gradient."""
    tuner = _crossing(trees)
    if tuner.rates["split"] > FUTILE and tuner.rates["acceptance"] < 1 - FUTILE:
        return None
    draws = _look(tuner)
    is_exact = trees.form.is_normal and tuner.rates["acceptance"] == 1
    if draws.shape[1] > LOOK and not is_exact and trees.reconsider(draws):
        tuner = _crossing(trees)
        draws = _look(tuner)
    # The rare rejections in necks and tails show only in so many draws. Those at an edge of the
    # support come with few splits, and no shorter step would cure them.
    time, rejected = tuner.step * tuner.length, 1 - tuner.rates["probability"]
    if rejected > MOST_STUCK and tuner.rates["split"] > rejected / 4:
        tuner.length = min(MOST_STEPS, math.ceil(tuner.length * (rejected / MOST_STUCK) ** 0.5))
        tuner.step = time / tuner.length
    return tuner, tuner.stride(draws)


def _crossing(trees: TreeTuner) -> LeapfrogTuner:
    """A tuner whose paths cross the density."""
    width, trajectory = trees.form.width, partial(_splitting, trees.rotates)
    if width < EVEN:
        # A time that is nearly fixed lies between those for the usual direction and the widest.
        jitter, time = "step_size", TIME * max(1, width) ** 0.5
    else:
        # One that varies has a mean of two thirds of its longest.
        jitter, time = "n_steps", min(TIME * (1.5 * width), FIRST_STEPS * trees.step)
    tuner = LeapfrogTuner(trees.pilot, trees.state, jitter=jitter, trajectory=trajectory)
    _divide(tuner, time, trees.step)
    return tuner


def _look(tuner: LeapfrogTuner) -> Array:
    if tuner.jitter == "n_steps":
        tuner.lengthen(tuner.run(LOOK)[0], least_gain=1.8)  # or a longer stride costs less
    return tuner.look()


def rotation_if_normal(drifting: LeapfrogTuner) -> LeapfrogTuner | None:
    """A finished tuner, if rotation in the metric that this one has found takes fewer steps."""
    if drifting.pilot.walls.found:
        return None
    draws, state = drifting.run(TRIAL)[0], drifting.state
    metric = on_the_mean(state.metric, draws, drifting.pilot.gradients(state, draws))
    state = replace(state, metric=metric)
    tuner = LeapfrogTuner(
        drifting.pilot, state, jitter="step_size", trajectory=partial(_splitting, True)
    )
    most = math.ceil(drifting.dynamics().mean_steps) + 1
    if not _divide(tuner, TIME, 2 * drifting.step, most):
        return None
    draws, acceptance, _ = tuner.run(LOOK)
    is_brisk = mixing(tuner.state.metric.from_target(draws)) > BRISK
    return tuner if is_brisk and acceptance > 1 - 1.5 * MOST_REJECTED else None


def _divide(tuner: LeapfrogTuner, time: float, step: float, most: int = MOST_STEPS) -> bool:
    """Set the tuner to the fewest steps over this time of which few enough trajectories are
    rejected. False if that is not found."""
    length, too_few, tried = min(most, max(1, round(time / step))), 0, {}
    while length not in tried:
        tuner.step, tuner.length = time / length, length
        tried[length] = rejected = 1 - tuner.run(TRIAL)[1]
        # A lone step is not carried through a tail, and so must be rejected less often.
        allowed = MOST_REJECTED if length > 1 else SELDOM
        # Rejections fall as the square of the step.
        wanted = max(2, math.ceil(length * (rejected / MOST_REJECTED) ** 0.5))
        if length * length * rejected < SELDOM:
            wanted = 1
        saves_enough = too_few < wanted < 0.8 * length
        if rejected <= allowed and not saves_enough:
            return True
        if rejected > allowed:
            too_few = length
            if not _gains(tried):
                break
        length = min(most, wanted)
    best = min(n for n in tried if tried[n] <= min(tried.values()) + MOST_REJECTED / 2)
    tuner.step, tuner.length = time / best, best
    return tried[best] <= MOST_REJECTED


def _gains(rejections: dict[int, float]) -> bool:
    """Whether more steps still help. Paths that leave the density's support fail at any step, so
    doubling the steps must take off a good part of the rejections, unless all were rejected."""
    fewest, most = min(rejections), max(rejections)
    is_hopeless = 0.7 * rejections[fewest] <= rejections[most] <= 0.9
    return most < 2 * fewest or not is_hopeless
