"""How a run's model treats the defects that the user labelled."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

from qcsvm.core.errors import listed
from qcsvm.evaluation.metrics.wording import counted


@dataclass(frozen=True)
class ChangedVerdict:
    path: str
    before: str
    now: str

    def __str__(self) -> str:
        return f"{self.path} ({self.before} → {self.now})"


@dataclass(frozen=True)
class Retraining:
    """The photos of defects whose verdict differs from that of an earlier run's model."""

    earlier_run: str
    earlier_model_sha256: str
    photos: int
    better: list[ChangedVerdict]
    worse: list[ChangedVerdict]

    def lines(self) -> Iterator[str]:
        yield (
            f"Against the earlier model of the run {self.earlier_run}, on "
            f"{counted(self.photos, 'photo')} of known defects: {len(self.better):,} better, "
            f"{len(self.worse):,} worse."
        )
        for title, changes in ("Worse", self.worse), ("Better", self.better):
            if changes:
                yield f"{title}: {listed(map(str, changes), 5)}."


def passing_defects_warning(paths: list[str]) -> str:
    names = ["/".join(PurePath(path).parts[-2:]) for path in paths]
    return (
        f"The model passes {counted(len(paths), 'example')} that it was trained on as defective: "
        f"{listed(names, 5)}. Check the labels, and that the defects show. `qcsvm threshold` tells "
        "how many good parts a stricter limit would stop."
    )
