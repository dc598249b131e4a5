"""Comparing an export, run in onnxruntime, with the model itself, to measure the export's error."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import imagecodecs
import numpy as np
import onnxruntime

from qcsvm.core.arrays import Array
from qcsvm.core.errors import QcsvmError
from qcsvm.core.files import csv_bytes, write_atomically
from qcsvm.core.rows import Rows
from qcsvm.core.steps import Transform
from qcsvm.core.verdicts import Verdict
from qcsvm.export.onnx_model import CLOSE_CALL, VERDICT, onnx_bytes
from qcsvm.export.plan import Plan
from qcsvm.export.trials import Trial
from qcsvm.model.file import ModelFile, refusing_damage
from qcsvm.model.inspection import Inspection
from qcsvm.model.inspector import inspect_photos, part_inspection
from qcsvm.vision.patch_extractor import PatchExtractor

# In float32 a score may be off by this much if it lies within 1 of a limit. Further away, it may
# be off by this share of its distance from the limit.
TOLERANCE = 1e-3
# The margin around the limits is this many times the measured error, because the trials are few,
# and other runtimes and processors round in other ways.
_SAFETY_FACTOR = 10
_MIN_MARGIN = 1e-4
# An anomaly model that runs in int8 gets at least this margin, in standard deviations of good
# scores. On real photos, few scores near a limit differ by more between int8 and float32.
MIN_INT8_MARGIN = 0.2
_PROBES_PER_VERDICT = 3

EXPECTED = "expected.csv"


@dataclass(frozen=True)
class Probe:
    """An input with its right score and verdict, with which users can test their ONNX runtime."""

    trial: Trial
    score: float
    verdict: str


@dataclass(frozen=True)
class Export:
    """The content of an ONNX file, with the results of comparing it with the model."""

    content: bytes
    # A score within this distance of a limit gets review, to allow for rounding.
    margin: float
    # This many inputs were compared.
    count: int
    largest_difference: float
    # This is the largest difference of scores in the units of `TOLERANCE`.
    error: float
    # Each of these describes an input to which the export gives a wrong verdict.
    flipped: list[str]
    # This many inputs go to review only because of the margin or a close call.
    more_reviews: int
    probes: list[Probe]
    # If the model's network runs in int8, the export's float32 moves scores by up to this much.
    int8_difference: float | None


@dataclass(frozen=True)
class _DraftComparison:
    """The results of the model and of an export without a margin, on the same inputs."""

    count: int
    # There are three columns: the score of the model in float32, of the export, and of the model.
    scores: Array
    # These are the inputs with differing verdicts, each with the model's verdict and with whether
    # the export flagged a close call.
    disputed: list[tuple[Trial, str, bool]]
    probes: list[Probe]


def checked_export(plan: Plan, trials: Iterable[Trial]) -> Export:
    """Export a model, and compare the result with the model on the given inputs.

    A draft is measured first. Its rounding error sets the margin around the limits within which
    the final export gives `review`.
    """
    float32_model = in_float32(plan.stored)
    draft = _compare_draft(plan, trials, float32_model)
    in_float, of_export, of_model = draft.scores.T
    difference, error = _errors(plan, in_float, of_export)
    int8_difference, int8_error = _errors(plan, in_float, of_model)

    is_rounded = plan.arithmetic == np.float32
    margin = _to_two_digits(max(_SAFETY_FACTOR * error, _MIN_MARGIN)) if is_rounded else 0.0
    if float32_model:
        least = MIN_INT8_MARGIN if plan.stored.model.has_maps else 0
        margin = _to_two_digits(max(margin + int8_error, least))
    content = onnx_bytes(plan, margin)

    run, names = _runner(plan, content), plan.verdicts
    flipped, more_reviews = [], 0
    for trial, verdict, is_close_call in draft.disputed:
        given = names[run(trial)[VERDICT]]
        if given == verdict:
            continue
        if given == Verdict.REVIEW and verdict != Verdict.ERROR and (is_rounded or is_close_call):
            more_reviews += 1
        else:
            flipped.append(f"{trial.name}: {verdict} became {given}")
    return Export(
        content=content,
        margin=margin,
        count=draft.count,
        largest_difference=difference,
        error=error,
        flipped=flipped,
        more_reviews=more_reviews,
        probes=[
            probe for probe in draft.probes if names[run(probe.trial)[VERDICT]] == probe.verdict
        ],
        int8_difference=int8_difference if float32_model else None,
    )


def _compare_draft(
    plan: Plan, trials: Iterable[Trial], float32_model: ModelFile | None
) -> _DraftComparison:
    with refusing_damage("The model"):
        content = onnx_bytes(plan, 0.0, tells_close_calls=True)
    run = _runner(plan, content)
    count, scores, disputed, probes = 0, [], [], []
    verdict_counts = Counter[str]()
    for trial in trials:
        count += 1
        exported = run(trial)
        is_close_call = bool(exported[CLOSE_CALL])
        original = in_float = own_result(plan, trial)
        if float32_model:
            in_float = own_result(replace(plan, stored=float32_model), trial)
        if plan.verdicts[exported[VERDICT]] != original.verdict:
            disputed.append((trial, original.verdict, is_close_call))
        if in_float.score is not None and not is_close_call:
            scores.append((in_float.score, float(exported["score"]), original.score))
            verdict_counts[in_float.verdict] += 1
            if verdict_counts[in_float.verdict] <= _PROBES_PER_VERDICT:
                probes.append(Probe(trial, in_float.score, in_float.verdict))
    return _DraftComparison(count, np.array(scores, float).reshape(-1, 3), disputed, probes)


def _to_two_digits(value: float) -> float:
    return float(f"{value:.1e}")


def _errors(plan: Plan, expected: Array, found: Array) -> tuple[float, float]:
    """Return the largest absolute and the largest relative difference between two sets of scores.

    A relative difference is divided by the score's distance from the nearer limit, or by 1 if
    that is larger.
    """
    model = plan.stored.model
    differences = np.nan_to_num(np.abs(found - expected), nan=np.inf)
    if model.targets.classes:
        limits = np.array([model.decision.pass_below, model.decision.fail_from])
        scales = np.abs(expected[:, None] - limits).min(axis=1).clip(1)
    else:
        # A regression has no pass or fail limit to measure from, and its values may be in any unit.
        # So differences are measured against its largest prediction.
        scales = np.abs(expected).max(initial=1)
    return float(differences.max(initial=0)), float((differences / scales).max(initial=0))


def _runner(plan: Plan, content: bytes) -> Callable[[Trial], dict[str, Array]]:
    """Load an ONNX file, and return a function that gives its outputs, by name, for one input."""
    options = onnxruntime.SessionOptions()
    # Otherwise the session's idle threads would hold the cores while the model itself runs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run(trial: Trial) -> dict[str, Array]:
        with np.errstate(over="ignore"):
            inputs = {
                plan.input_name(view): (x if plan.frames[view] else x.astype(plan.precision))[None]
                for view, x in trial.inputs.items()
            }
        return {name: x[0] for name, x in zip(names, session.run(None, inputs), strict=True)}

    return run


def own_result(plan: Plan, trial: Trial) -> Inspection:
    """Return the result that the model itself, and not its export, gives for one input."""
    views, inputs = list(trial.inputs), list(trial.inputs.values())
    if plan.frames[views[0]] is None:
        return plan.stored.model.judge(Rows(inputs[0][None]))[0].inspection
    results = [[detail.inspection] for detail in inspect_photos(plan.stored, inputs, views)]
    if len(views) == 1:
        return results[0][0]
    return part_inspection(plan.stored, dict(zip(views, results, strict=True)))


def require_agreement(plan: Plan, export: Export, out: object) -> None:
    """Raise an error if the export flips a verdict, or if its scores are too far off."""
    faults = export.flipped
    if plan.arithmetic == np.float32 and not export.error <= TOLERANCE:
        way_out = "" if plan.has_network else "--precision float64 (for onnxruntime alone), or "
        faults = [
            f"In float32 its scores are off by more than {TOLERANCE:g}. Use {way_out}a model with "
            "a lower C."
        ]
    if faults:
        raise QcsvmError("\n  ".join([f"{out} is not written:", *faults]))


def in_float32(stored: ModelFile) -> ModelFile | None:
    """Return the model with its int8 networks changed to float32, or None if it has none.

    An export always runs a network in float32, so this is the model that it should agree with.
    """
    branches = stored.model.branches
    changed = {
        id(step): step.model_copy(update={"backbone": step.backbone.changed(arithmetic="float32")})
        for branch in branches
        for step in branch.transforms
        if isinstance(step, PatchExtractor) and step.backbone.arithmetic == "int8"
    }

    def steps(transforms: tuple[Transform, ...]) -> tuple[Transform, ...]:
        return tuple(changed.get(id(step), step) for step in transforms)

    branches = tuple(
        branch.model_copy(update={"transforms": steps(branch.transforms)}) for branch in branches
    )
    model = stored.model.model_copy(update={"branches": branches})
    return replace(stored, model=model) if changed else None


def write_probes(plan: Plan, probes: Sequence[Probe], out: Path) -> Path:
    """Write test inputs and their right results beside the export, and return the folder.

    The results are in a CSV table, where the column of each input names the file that holds it.
    """
    folder, rows = out.with_name(f"{out.name}.probes"), []
    for number, probe in enumerate(probes, 1):
        files = []
        for place, (view, values) in enumerate(probe.trial.inputs.items(), 1):
            stem = f"probe-{number}-{place}" if len(plan.frames) > 1 else f"probe-{number}"
            if plan.frames[view]:
                files.append(f"{stem}.png")
                content = bytes(imagecodecs.png_encode(values))
            else:
                files.append(f"{stem}.txt")
                content = "".join(f"{value!r}\n" for value in values.tolist()).encode()
            write_atomically(folder / files[-1], content)
        rows.append([*files, probe.score, plan.verdicts.index(probe.verdict), probe.verdict])
    header = [*map(plan.input_name, plan.frames), "score", VERDICT, "meaning"]
    write_atomically(folder / EXPECTED, csv_bytes(header, rows))
    return folder
