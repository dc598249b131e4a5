"""The records that hold the result of inspecting a photo or a part."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array, Vector
from qcsvm.core.defect_map import Box, DefectMap, Mark
from qcsvm.core.geometry import Pose
from qcsvm.core.verdicts import NO_OBJECTION, Objection, ReasonCode, Verdict
from qcsvm.vision.guard.appearance import Envelope


@dataclass(frozen=True)
class RegionResult:
    """The score of one named region of a photo, and the verdict that this score earns."""

    score: float
    verdict: str


@dataclass(frozen=True)
class BoxSize:
    """The length and area of the suspect area within one box on a photo."""

    length: float
    area: float
    # The unit is `mm` if the model knows the scale of its photos, and otherwise `px`.
    unit: str

    @classmethod
    def of(cls, mark: Mark, pixels_per_mm: float | None) -> "BoxSize":
        """Measure a mark to four digits, in millimetres if given a scale, or else in pixels."""
        scale, unit = (pixels_per_mm, "mm") if pixels_per_mm else (1.0, "px")
        return cls(float(f"{mark.length / scale:.4g}"), float(f"{mark.area / scale**2:.4g}"), unit)


@dataclass(frozen=True)
class Inspection:
    """The score and verdict that a model gave to a photo or part. Only `good` passes a part."""

    score: float | None
    # This is a `Verdict`, or in classification the name of a class.
    verdict: str
    reason: str
    reason_code: ReasonCode = ReasonCode.NONE
    # A model with defect maps gives the most suspect pixel of the photo, and boxes around the
    # suspect areas, with a size for each box.
    x: int | None = None
    y: int | None = None
    boxes: tuple[Box, ...] = ()
    sizes: tuple[BoxSize, ...] = ()
    # Some models name the kind of defect, or give its probability. Neither affects the verdict.
    kind: str | None = None
    probability: float | None = None
    # The probability assumes that this share of parts on the line is defective.
    defect_share: float | None = None
    # A model that locates the part gives its position and angle, if it found it.
    pose: Pose | None = None
    regions: Mapping[str, RegionResult] = field(default_factory=dict, hash=False)
    map: DefectMap | None = field(default=None, compare=False, repr=False)
    # This is the kind's number for a controller, if the part is defective and the kind is sure.
    kind_number: int | None = None

    def fields(self) -> dict[str, Any]:
        """Return the result as a dictionary for JSON, without the extras that it lacks."""
        plain = "kind", "kind_number", "probability", "defect_share"
        extras = {key: getattr(self, key) for key in plain} | {
            "sizes": [asdict(size) for size in self.sizes] or None,
            "pose": self.pose and asdict(self.pose),
            "regions": {name: asdict(region) for name, region in self.regions.items()} or None,
        }
        always = {key: value for key, value in vars(self).items() if key not in (*extras, "map")}
        return always | {key: value for key, value in extras.items() if value is not None}


@dataclass(frozen=True)
class Detail:
    """One photo's inspection, with the internal measurements that reports and the station need."""

    inspection: Inspection
    # For each branch with a guard, this holds its name, the guard's measures, and their limits.
    guard_results: tuple[tuple[str, Vector, Envelope], ...] = ()
    # This says what was unusual about reading the photo, for a warning.
    note: str = ""
    # This is the width and height of the photo as it was taken, after any EXIF rotation.
    size: tuple[int, int] | None = None
    pixels_hash: str = ""
    # This is the photo's `lattice` of pixels, if it was asked for.
    lattice: Array | None = field(default=None, compare=False, repr=False)
    outputs: Vector = field(default_factory=lambda: np.empty(0), compare=False)
    # This is the position, among the view's branches, of the one that gave the score.
    branch: int = 0
    # The objection is kept so that the photo can be decided again under other limits.
    objection: Objection = NO_OBJECTION

    @classmethod
    def of_failure(cls, reason: str, code: ReasonCode = ReasonCode.UNREADABLE) -> "Detail":
        """Return the result for a photo that could not be judged, with the verdict `error`."""
        return cls(Inspection(None, Verdict.ERROR, reason, code))
