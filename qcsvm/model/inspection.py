"""What an inspection gives."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from qcsvm.core.arrays import Vector
from qcsvm.core.defect_map import Box, DefectMap, Mark
from qcsvm.core.geometry import Pose
from qcsvm.core.verdicts import Objection, ReasonCode, Verdict, first_of
from qcsvm.vision.guard.appearance import Envelope


@dataclass(frozen=True)
class RegionResult:
    score: float
    verdict: str


@dataclass(frozen=True)
class BoxSize:
    """Of the suspect area in a box: its greatest extent, and what it covers."""

    length: float
    area: float
    unit: str  # `mm` where the model knows the scale, and otherwise `px`

    @classmethod
    def of(cls, mark: Mark, pixels_per_mm: float | None) -> "BoxSize":
        scale, unit = (pixels_per_mm, "mm") if pixels_per_mm else (1.0, "px")
        return cls(float(f"{mark.length / scale:.4g}"), float(f"{mark.area / scale**2:.4g}"), unit)


@dataclass(frozen=True)
class Inspection:
    """What a model makes of one photo or part. Only the verdict `good` passes a part."""

    score: float | None
    verdict: str  # a `Verdict`; in classification, the class
    reason: str
    reason_code: ReasonCode = ReasonCode.NONE
    # Where the model has maps: the most suspect pixel of the upright photo, and what to look at.
    x: int | None = None
    y: int | None = None
    boxes: tuple[Box, ...] = ()
    sizes: tuple[BoxSize, ...] = ()  # one for each box
    # Where the model has them. Neither has any say in the verdict.
    kind: str | None = None
    probability: float | None = None
    defect_share: float | None = None  # on the line, as the probability assumes it
    pose: Pose | None = None  # where the model locates the part, and found it
    regions: Mapping[str, RegionResult] = field(default_factory=dict, hash=False)
    map: DefectMap | None = field(default=None, compare=False, repr=False)

    def fields(self) -> dict[str, Any]:
        """For JSON. The extras appear only where the model gives them."""
        extras = {key: getattr(self, key) for key in ("kind", "probability", "defect_share")} | {
            "sizes": [asdict(size) for size in self.sizes] or None,
            "pose": self.pose and asdict(self.pose),
            "regions": {name: asdict(x) for name, x in self.regions.items()} or None,
        }
        always = {key: x for key, x in vars(self).items() if key not in (*extras, "map")}
        return always | {key: value for key, value in extras.items() if value is not None}


@dataclass(frozen=True)
class Detail:
    """One photo's inspection, with what the commands need beside it."""

    inspection: Inspection
    # For each branch that judged the photo: its name, its guard's measures, and their limits.
    guard_results: tuple[tuple[str, Vector, Envelope], ...] = ()
    note: str = ""
    size: tuple[int, int] | None = None  # of the upright photo
    pixels_hash: str = ""
    outputs: Vector = field(default_factory=lambda: np.empty(0), compare=False)
    # The position, among the view's branches, of the one that gave the score.
    branch: int = 0
    # What the guard would say at any limits.
    objection: Objection = field(default_factory=lambda: first_of(()))

    @classmethod
    def of_failure(cls, reason: str, code: ReasonCode = ReasonCode.UNREADABLE) -> "Detail":
        return cls(Inspection(None, Verdict.ERROR, reason, code))
