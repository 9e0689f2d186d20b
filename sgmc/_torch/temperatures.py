"""Two temperatures of each tensor, which in a sound run both average to the one that was set.

With U minus the log posterior, the kinetic one is the mean of p^2 over a tensor's elements, and the
configurational one that of x dU/dx (Wenzel and others, 2020). Heat from minibatches or long steps
shows at once in the first. The second also shows whether the weights have settled.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sgmc._core import Array
from sgmc._core.errors import warn
from sgmc._core.extras import optional
from sgmc._engine.steps.table import PP, XG, Operands, kicked_share
from sgmc._engine.steps.tensors import in_memory_order
from sgmc._results.summary import table_lines

if TYPE_CHECKING:
    import torch
else:
    torch = optional("torch", "torch")

# A chain's name and its parameter group.
Describe = Callable[[int], tuple[str, Mapping[str, Any]]]

# A reading takes about this many elements of a larger tensor, and the next reading takes others.
ELEMENTS = 1024
# The readings that are kept, and how often the kinetic ones are judged unasked.
MOST_READINGS, JUDGED_EVERY = 2000, 100
# A standard error comes from the means of so many runs of readings.
BATCHES = 10
# The factor by which all the weights, or one tensor, may be off, beyond so many standard errors.
FAR_TOGETHER, FAR_ALONE, ERRORS = 1.5, 3.0, 4.0
# Weights that are still on their way are fast too, but then their configurational temperature is
# over this many times the kinetic one. Noise heats both alike.
TRAVELLING = 3.0

KINETIC, CONFIGURATIONAL = 0, 1
# By kind, and whether it is too high.
REMEDIES = {
    (KINETIC, True): (
        "so the draws are too wide. Lower lr, or raise the batch size, by about that factor. Check "
        "that the loss is a batch's mean and not its sum, and that n_rows counts rows"
    ),
    (KINETIC, False): "so the draws are too narrow. Run longer, or lower momentum",
    (CONFIGURATIONAL, True): (
        "so the weights are still shrinking towards the posterior. Run longer, or raise lr. If "
        "they start far outside the prior, raise prior_sd"
    ),
    (CONFIGURATIONAL, False): (
        "so the weights have not yet reached the posterior, or spread over it. Run longer, raise "
        "lr, or lower prior_sd: a weight that only the prior holds takes about "
        "n_rows * prior_sd**2 * (1 - momentum) / lr steps. Each exploration of a CyclicalLR "
        "shrinks it again, so give a cycle many times as long, or exploration=0"
    ),
}


class TensorTemperature(NamedTuple):
    """A tensor's measured temperatures with their standard errors, and the one that was set."""

    name: str
    size: int
    temperature: float
    kinetic: float
    kinetic_error: float
    configurational: float
    configurational_error: float


class Temperatures(tuple[TensorTemperature, ...]):
    """A row for each tensor that has been sampled. It prints as a table."""

    def __repr__(self) -> str:
        lines = [["", "size", "set", "kinetic", "configurational"]]
        for name, size, wanted, *measured in self:
            both = ("{:.3g} ± {:.2g}".format(*measured[at : at + 2]) for at in (0, 2))
            lines.append([name, f"{size:,}", f"{wanted:.3g}", *both])
        return "\n".join(table_lines(lines))


class Record:
    """One tensor's readings of both kinds, as ratios to the temperature set at the time.

    The gradient averages to 0, so x may be measured from any fixed origin. A few weights that lie
    many sds from it would drown in the gradient's noise, so a small tensor's is its earlier mean.
    """

    def __init__(self, size: int) -> None:
        self.ratios: deque[Sequence[float]] = deque(maxlen=MOST_READINGS)
        self.count, self.size = 0, size
        self.origin: Array | None = None

    def elements(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """The same ones of each, which are laid out alike if the first has no gaps."""
        if not in_memory_order(tensors[0]).is_contiguous():
            tensors = [tensor.contiguous() for tensor in tensors]
        stride = -(-self.size // ELEMENTS)
        length, first = (self.size // stride,), self.count % stride
        return [t.as_strided(length, (stride,), t.storage_offset() + first) for t in tensors]

    def from_origin(self, x: Array) -> Array:
        if self.size > ELEMENTS:
            return x
        offset = x - (x if self.origin is None else self.origin)
        # Weights that grow as the cube of the count soon forget the burn-in.
        self.origin = x - offset * (self.count / (self.count + 4))
        return offset

    def batch_means(self) -> Array:
        """Of the latter half of the readings, shaped (BATCHES, 2)."""
        latter = np.array(self.ratios)[len(self.ratios) // 2 :]
        return np.array([part.mean(axis=0) for part in np.array_split(latter, BATCHES)])


def _measure(steps: Array, operands: Sequence[Operands], records: Sequence[Record]) -> Array:
    """Both ratios for each step that is about to be taken, of one kind and on one device."""
    names = [
        n for n in ("x", "gradient", "momentum", "squares") if getattr(operands[0], n) is not None
    ]
    taken = [
        record.elements([getattr(each, name) for name in names])
        for record, each in zip(records, operands, strict=True)
    ]
    joined = torch.cat([part for parts in zip(*taken, strict=True) for part in parts])
    values = dict(zip(names, joined.cpu().double().numpy().reshape(len(names), -1), strict=True))
    lengths = np.array([parts[0].numel() for parts in taken])
    starts = lengths.cumsum() - lengths

    def spread(field: str) -> Array:
        return steps[field].repeat(lengths)

    def mean(terms: Array) -> Array:
        return np.add.reduceat(terms, starts) / lengths

    x, h, T = values["x"], steps["step_size"], steps["temperature"]
    kick = g = spread("gradient_scale") * values["gradient"] - spread("weight_decay") * x
    if "squares" in values:
        squares = values["squares"] + spread("learning") * (g * g - values["squares"])
        kick = g / np.sqrt(spread("epsilon") + np.sqrt(squares))
    if "momentum" in values:
        p, damping = values["momentum"], steps["move"][:, PP]
        if operands[0].friction is not None:
            damping = damping ** np.exp(torch.stack([o.friction for o in operands]).tolist())
        share = kicked_share(damping)
        kinetic = share * mean((p + spread("step_size") * kick) ** 2) + (1 - share) * mean(p * p)
    else:
        # The expected square of a Langevin step, over 2h.
        kinetic = T + h * mean(kick * kick) / 2
    own = zip(records, np.split(x, starts[1:]), strict=True)
    offsets = np.concatenate([record.from_origin(part) for record, part in own])
    return np.c_[kinetic / T, -mean(offsets * g) / T]


class Thermometer:
    def __init__(self) -> None:
        self.records: dict[int, Record] = {}
        self.unjudged, self.has_warned = 0, False

    def read(self, table: Array, operands: Sequence[Operands]) -> None:
        moving = (table["temperature"] > 0) & (table["size"] > 0) & (table["move"][:, XG] > 0)
        kinds = defaultdict(list)
        for k in np.flatnonzero(moving).tolist():
            chain, size = int(table["chain"][k]), operands[k].x.numel()
            # The caller may have put another tensor in this place.
            if chain not in self.records or self.records[chain].size != size:
                self.records[chain] = Record(size)
            kinds[operands[k].x.device, *(array is None for array in operands[k])].append(k)
        for rows in kinds.values():
            records = [self.records[chain] for chain in table["chain"][rows].tolist()]
            with np.errstate(all="ignore"):
                ratios = _measure(table[rows], [operands[k] for k in rows], records)
            # The step is about to refuse a gradient that is not finite.
            if np.isfinite(ratios).all():
                for record, both in zip(records, ratios.tolist(), strict=True):
                    record.ratios.append(both)
                    record.count += 1
        self.unjudged += bool(kinds)

    def watch(self, describe: Describe) -> None:
        """Warn, once, of a kinetic temperature that is far off.

        A configurational one may need only more steps, and the caller alone knows how many remain.
        """
        if self.has_warned or self.unjudged < JUDGED_EVERY:
            return
        self.unjudged = 0
        if message := self._fault(self._batch_means(JUDGED_EVERY), KINETIC, describe):
            self.has_warned = True
            warn(f"{message} optimizer.temperatures() lists every tensor.")

    def report(self, describe: Describe) -> Temperatures:
        means = self._batch_means(2 * BATCHES)
        if not means:
            raise RuntimeError(
                "There are no temperatures yet. They need some hundreds of steps at a temperature "
                "above 0, since this optimizer was made or loaded."
            )
        rows = []
        for chain, own in means.items():
            name, group = describe(chain)
            wanted = float(group["temperature"])
            measured = (wanted * np.array(_estimate(own))).T.ravel().tolist()
            rows.append(TensorTemperature(name, self.records[chain].size, wanted, *measured))
        # Heat shows in both kinds, and then only the remedy for the kinetic one is right.
        faults = (self._fault(means, kind, describe) for kind in (KINETIC, CONFIGURATIONAL))
        if message := next(filter(None, faults), None):
            warn(message)
        return Temperatures(rows)

    def _batch_means(self, least: int) -> dict[int, Array]:
        records = sorted(self.records.items())
        return {chain: each.batch_means() for chain, each in records if each.count >= least}

    def _fault(self, means: dict[int, Array], kind: int, describe: Describe) -> str | None:
        """Of all the weights together, or else of the largest tensor that is far off."""
        if not means:
            return None
        sizes = {chain: self.records[chain].size for chain in means}
        together = np.average([*means.values()], axis=0, weights=[*sizes.values()])
        suspects = [("the weights", together, FAR_TOGETHER)]
        for chain in sorted(means, key=lambda chain: -sizes[chain]):
            suspects.append((describe(chain)[0], means[chain], FAR_ALONE))
        for name, both, factor in suspects:
            ratios, errors = _estimate(both)
            ratio, error = ratios[kind], errors[kind]
            is_travelling = abs(ratios[CONFIGURATIONAL]) > TRAVELLING * ratios[KINETIC]
            is_far = ratio - ERRORS * error > factor or ratio + ERRORS * error < 1 / factor
            if is_far and not (kind == KINETIC and is_travelling):
                return (
                    f"The {('kinetic', 'configurational')[kind]} temperature of {name} is "
                    f"{ratio:.3g} times the one that was set, {REMEDIES[kind, bool(ratio > 1)]}."
                )
        return None


def _estimate(batch_means: Array) -> tuple[Array, Array]:
    """The mean, and its standard error."""
    return batch_means.mean(axis=0), batch_means.std(axis=0, ddof=1) / np.sqrt(BATCHES)
