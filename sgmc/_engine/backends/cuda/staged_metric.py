"""The share of a staged loop's metric that its update kernel cannot apply alone. See metric.cuh."""

from sgmc._core import DeviceArray
from sgmc._core.device import cupy

from ...plan import Plan
from . import arguments
from .arguments import Struct
from .coupling import ByCublas, by_kernels
from .kernels import Launch, Variant
from .layout import Layout, Planner

# A block applies a metric of up to this many numbers in about the time of the launches that it
# saves. Nor should all the chains together read more than the second.
MOST_FOR_A_BLOCK, MOST_FOR_ALL = 2**15, 2**23
NO_DRAW = -1


def lay_out(planner: Planner, plan: Plan, chains: int) -> tuple[str, Layout]:
    """The update kernel's team in teams.cuh, and its layout."""
    linear = plan.metric.forward.without_hub() if plan.metric else None
    most = min(MOST_FOR_A_BLOCK, MOST_FOR_ALL // chains)
    if linear and linear.right is not None and linear.entries <= most:
        layout = planner.elementwise(chains, one_block=True)
        return "Whole", layout._replace(block_bytes=8 * layout.dim)
    # A thermostat needs a sum over all the coordinates within one launch.
    layout = planner.update(chains, one_block=getattr(plan.dynamics, "thermostat", False))
    return "Grid" if layout.parts else "Lone", layout


class StagedMetric:
    """Keeps the `points` where the density sees the chains. `structs` are for the update kernel."""

    def __init__(self, plan: Plan, team: str, layout: Layout, dtype: type, stage: Struct) -> None:
        metric = arguments.metric(plan.metric, dtype)
        self.points = cupy().empty((layout.chains, layout.dim), dtype)
        stage = stage | {"points": self.points, "forward": None, "backward": None}
        # Whether the points need a launch of their own after an update, and whether they do now.
        self.lags = self.is_behind = False
        self.by_cublas: dict[str, ByCublas] = {}
        if metric and metric["forward"]["right"] is not None and team != "Whole":
            self.lags = True
            for way in ("forward", "backward"):
                if team == "Grid":
                    stage[way] = by_kernels(metric[way], layout.chains, layout.parts)
                if not stage[way]:
                    self.by_cublas[way] = ByCublas(metric[way])
        self.project = {
            way: Launch(Variant("project", dtype), layout, stage=stage, coupling=stage[way])
            for way in ("forward", "backward")
            if stage[way]
        }
        self.structs = {"metric": metric, "stage": stage}
        variant = Variant("to_target", dtype, defines=(("TEAM", team),))
        self.to_target = Launch(variant, layout, **self.structs)

    def begin(self, position: DeviceArray) -> None:
        """For a chunk, whose updates move this array in place."""
        self.position, self.is_behind = position, True
        if project := self.project.get("forward"):
            project(position, 1)

    def catch_up(self, draw: int = NO_DRAW) -> None:
        """Bring the points up to date, and keep them as a `draw` if the update could not."""
        if self.is_behind:
            product = self.by_cublas.get("forward")
            self.to_target(self.position, product(self.position) if product else None, draw)
            self.is_behind = False

    def couple(self, gradient: DeviceArray) -> DeviceArray | None:
        """Begins to pull a gradient back. Returns what the update takes as `coupled`."""
        if project := self.project.get("backward"):
            project(gradient, gradient.shape[1])
        product = self.by_cublas.get("backward")
        return product(gradient.reshape(-1, gradient.shape[2])) if product else None

    def updated(self) -> None:
        self.is_behind = self.lags
