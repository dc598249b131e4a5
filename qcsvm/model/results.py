"""What an inspection gives."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qcsvm.core.arrays import Vector
from qcsvm.core.verdicts import ReasonCode, Verdict
from qcsvm.model.defect_map import Box, DefectMap
from qcsvm.model.guard.guard import Envelope
from qcsvm.model.guard.objection import Objection, first_of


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
    # Where the model has them. Neither has any say in the verdict.
    kind: str | None = None
    probability: float | None = None
    defect_share: float | None = None  # on the line, as the probability assumes it
    map: DefectMap | None = field(default=None, compare=False, repr=False)

    def fields(self) -> dict[str, Any]:
        """For JSON. A kind and a probability appear only where the model gives them."""
        extras = {key: getattr(self, key) for key in ("kind", "probability", "defect_share")}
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
