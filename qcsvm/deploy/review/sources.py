"""The photos that a run, the output of `predict` or a log has a verdict on."""

import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from qcsvm.core.errors import ConfigError, QcsvmError
from qcsvm.core.files import as_typed, read_text
from qcsvm.data.corrections import file_named
from qcsvm.data.labels import DEFECTIVE, GOOD, label_key
from qcsvm.data.sheets import find_header
from qcsvm.deploy.station.log.lines import parsed, photos_of, read_log, texts_in
from qcsvm.model.decision import ERROR, REVIEW
from qcsvm.model.defect_map import Box
from qcsvm.training.saved_run import SavedRun

_COLUMNS = {"path", "score", "verdict"}


@dataclass(frozen=True)
class Verdict:
    path: str
    score: float | None
    verdict: str
    reason: str
    sha256: str = ""
    threshold: float | None = None
    part: str = ""
    view: str = ""
    # Of a run's photo: its label, whether that is a defect, and `training` or `holdout`.
    label: str = ""
    is_defective: bool | None = None
    side: str = ""
    # Of a photo from the line.
    boxes: tuple[Box, ...] = ()
    name: str = ""  # where `path` is only a kept copy
    time: str = ""
    model_sha256: str = ""

    @property
    def margin(self) -> float:
        """How far the score is above the threshold."""
        return math.inf if self.score is None else self.score - (self.threshold or 0.0)


def verdicts_of_run(run: SavedRun) -> list[Verdict]:
    if not run.is_of_photos:
        raise ConfigError(f"review shows photos, but {run.path} was trained on a table.")
    threshold = run.stored.model.decision.threshold
    return [
        Verdict(
            path=x.path,
            score=x.score if math.isfinite(x.score) else None,
            verdict=x.verdict,
            reason=x.reason,
            sha256=x.sha256,
            threshold=threshold,
            part=x.part,
            view=x.view,
            label=x.label,
            is_defective=bool(is_defective),
            side=side,
        )
        for side, own in (("training", run.out_of_fold), ("holdout", run.holdout))
        if own
        for x, is_defective in zip(own, own.is_defective, strict=True)
    ]


def verdicts_in_file(path: Path, threshold: float | None) -> list[Verdict]:
    """The output of `predict` names no threshold. Without the model's, its verdicts tell."""
    _, first = next(texts_in(path), (0, b""))
    verdicts = list(_logged(path) if parsed(first) else _predicted(path))
    if not verdicts:
        raise QcsvmError(f"{path} holds no verdicts.")
    if odd := {each.verdict for each in verdicts} - {GOOD, DEFECTIVE, REVIEW, ERROR}:
        raise ConfigError(
            f"review needs the verdicts good and defective, but {path} has {min(odd)!r}.\n"
            "It takes a model whose data.task is inspection."
        )
    if threshold is None:
        passed, failed = (
            [each.score for each in verdicts if each.verdict == verdict and each.score is not None]
            for verdict in (GOOD, DEFECTIVE)
        )
        threshold = min(failed, default=max(passed, default=0.0))
    return [x if x.threshold is not None else replace(x, threshold=threshold) for x in verdicts]


def _verdict(row: dict[str, Any], source: Path) -> Verdict:
    score = None if row["score"] in (None, "") else float(str(row["score"]).replace(",", "."))
    boxes = row.get("boxes") or ()
    # A relative path was written in the folder where the command ran, which may be the file's.
    files = [
        file_named(name, [Path(), source.parent]) for name in (row.get("kept"), row["path"]) if name
    ]
    file = next(filter(os.path.isfile, files), "")
    return Verdict(
        path=file,
        score=score if score is not None and math.isfinite(score) else None,
        verdict=label_key(row["verdict"]),
        reason=str(row.get("reason") or ""),
        sha256=str(row.get("image_sha256") or ""),
        view=str(row.get("view") or ""),
        boxes=tuple(
            (int(left), int(top), int(right), int(bottom))
            for left, top, right, bottom in (json.loads(boxes) if isinstance(boxes, str) else boxes)
        ),
        name=str(row["path"] or "") if row.get("kept") or not file else "",
    )


def _logged(path: Path) -> Iterator[Verdict]:
    for number, line in enumerate(read_log(path), 1):
        # No model has seen a part of an unknown recipe, and a failed trigger has no photo.
        if not (line["model_sha256"] and (line["path"] or line["image_sha256"])):
            continue
        try:
            for photo in photos_of(line):
                yield replace(
                    _verdict(photo, path),
                    threshold=float(line["threshold"]),
                    part=str(line.get("part") or ""),
                    time=line["time"],
                    model_sha256=line["model_sha256"],
                )
        except (ValueError, KeyError, TypeError) as error:
            raise QcsvmError(f"{path} is damaged in verdict {number:,}: {error}.") from None


def _predicted(path: Path) -> Iterator[Verdict]:
    text = read_text(path)
    rows: Iterator[tuple[int, Any]]
    if text.lstrip().startswith("{"):
        rows = ((n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip())
    elif found := find_header(path, text, lambda row: set(map(label_key, row)) >= _COLUMNS):
        sheet, header = found
        names = list(map(label_key, header[1]))
        rows = (
            (n, dict(zip(names, map(as_typed, x), strict=False))) for n, x in sheet.below(header)
        )
    else:
        raise _no_source(path, "it has no columns path, score and verdict")
    for number, row in rows:
        try:
            yield _verdict(json.loads(row) if isinstance(row, str) else row, path)
        except KeyError as error:
            raise _no_source(path, f"line {number:,} has no {error.args[0]}") from None
        except (ValueError, TypeError, AttributeError) as error:
            raise _no_source(path, f"line {number:,} cannot be read ({error})") from None


def _no_source(path: Path, cause: str) -> ConfigError:
    return ConfigError(
        f"{path} is not a list of verdicts on photos: {cause}.\nName a run folder, a log of watch "
        "or serve, or what `predict` printed without --by part."
    )
