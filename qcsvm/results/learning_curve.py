"""Learning curves: how a model improves with more good parts, and with more defective ones."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CurvePoint:
    """The error, as 100% less the AUC, of a model trained on fewer parts of one class."""

    parts: int  # This counts the class that was thinned out. The other one is whole.
    misranked_percent: float


@dataclass(frozen=True)
class ClassCurve:
    """How the error falls as more parts of one class are trained on."""

    points: list[CurvePoint]  # These have ever more parts, and the last has all.
    # Going from half of the parts to all of them lowered the error by this many percentage points.
    gain: float
    standard_error: float

    @property
    def still_gains(self) -> bool:
        return self.gain > self.standard_error


@dataclass(frozen=True)
class LearningCurve:
    """The learning curves of both classes, and the class of which more parts would help most."""

    good: ClassCurve
    defective: ClassCurve
    worth_collecting: str | None  # This is `good`, `defective`, or None if neither clearly helps.

    @classmethod
    def of(cls, good: ClassCurve, defective: ClassCurve) -> "LearningCurve":
        curves = {"defective": defective, "good": good}
        gains = {name: curve.gain for name, curve in curves.items() if curve.still_gains}
        return cls(good, defective, max(gains, key=lambda name: gains[name], default=None))

    @property
    def sentence(self) -> str:
        def doubling(name: str, curve: ClassCurve) -> str:
            half, whole = curve.points[-2:]
            return (
                f"from {half.parts:,} to {whole.parts:,} {name} parts, misranked pairs went from "
                f"{half.misranked_percent:.2f}% to {whole.misranked_percent:.2f}%"
            )

        advice = "More parts of either class bring no clear gain"
        if self.worth_collecting:
            advice = f"Collect more {self.worth_collecting} parts"
        return f"{advice}: {doubling('defective', self.defective)}; {doubling('good', self.good)}."
