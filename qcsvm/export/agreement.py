"""Running an export in onnxruntime beside the model itself, to measure its error."""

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

# For a score within 1 of a limit; further off, it is a share of the distance.
TOLERANCE = 1e-3
# The trials are few, and other runtimes and processors round in other ways.
_SAFETY, _LEAST_MARGIN = 10, 1e-4
_PROBES_A_VERDICT = 3

# In deviations. On real photos, few scores near a limit differ by more between int8 and float32.
LEAST_INT8_MARGIN = 0.2

EXPECTED = "expected.csv"


@dataclass(frozen=True)
class Probe:
    trial: Trial
    score: float
    verdict: str


@dataclass(frozen=True)
class Export:
    content: bytes
    margin: float
    count: int
    largest_difference: float
    error: float  # the largest difference on the scale of the tolerance
    flipped: list[str]
    more_reviews: int  # that rounding asks for, where the model itself decides
    probes: list[Probe]
    int8_difference: float | None  # the largest, where the model itself runs in int8


def checked_export(plan: Plan, trials: Iterable[Trial]) -> Export:
    """A draft is measured first, and its error becomes the margin of the export itself."""
    with refusing_damage("The model"):
        draft = onnx_bytes(plan, 0.0, tells_close_calls=True)
    run, names, is_rounded = _runner(plan, draft), plan.verdicts, plan.arithmetic == np.float32
    count, scores, disputed, probes, seen = 0, [], [], [], Counter[str]()
    twin = in_float32(plan.stored)
    for trial in trials:
        original, found = own_result(plan, trial), run(trial)
        own = own_result(replace(plan, stored=twin), trial) if twin else original
        count += 1
        if names[found[VERDICT]] != original.verdict:
            disputed.append((trial, original.verdict, bool(found[CLOSE_CALL])))
        if own.score is not None and not found[CLOSE_CALL]:
            scores.append((own.score, float(found["score"]), original.score))
            seen[own.verdict] += 1
            if seen[own.verdict] <= _PROBES_A_VERDICT:
                probes.append(Probe(trial, own.score, own.verdict))
    del run, draft
    table = np.array(scores, float).reshape(-1, 3)
    difference, error = _errors(plan, table[:, :2])
    int8_difference, int8_error = _errors(plan, table[:, ::2])
    margin = float(f"{max(_SAFETY * error, _LEAST_MARGIN):.1e}") if is_rounded else 0.0
    if twin:
        least = LEAST_INT8_MARGIN if plan.stored.model.has_maps else 0
        margin = float(f"{max(margin + int8_error, least):.1e}")
    content = onnx_bytes(plan, margin)
    run, flipped, more_reviews = _runner(plan, content), [], 0
    for trial, verdict, is_close_call in disputed:
        given = names[run(trial)[VERDICT]]
        if given == Verdict.REVIEW and verdict != Verdict.ERROR and (is_rounded or is_close_call):
            more_reviews += verdict != Verdict.REVIEW
        elif given != verdict:
            flipped.append(f"{trial.name}: {verdict} became {given}")
    probes = [each for each in probes if names[run(each.trial)[VERDICT]] == each.verdict]
    found_out = count, difference, error, flipped, more_reviews, probes
    return Export(content, margin, *found_out, int8_difference if twin else None)


def _errors(plan: Plan, scores: Array) -> tuple[float, float]:
    own, model = scores[:, 0], plan.stored.model
    differences = np.nan_to_num(np.abs(scores[:, 1] - own), nan=np.inf)
    limits = np.array([model.decision.pass_below, model.decision.fail_from])
    sizes = np.abs(own[:, None] - limits).min(axis=1).clip(1)
    # A regression has no limits, and may be in any unit.
    sizes = sizes if model.targets.classes else np.abs(own).max(initial=1)
    return float(differences.max(initial=0)), float((differences / sizes).max(initial=0))


def _runner(plan: Plan, content: bytes) -> Callable[[Trial], dict[str, Array]]:
    options = onnxruntime.SessionOptions()
    # Or its idle threads would hold the cores while the model itself runs.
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
    views, inputs = list(trial.inputs), list(trial.inputs.values())
    if plan.frames[views[0]] is None:
        return plan.stored.model.judge(Rows(inputs[0][None]))[0].inspection
    results = [[detail.inspection] for detail in inspect_photos(plan.stored, inputs, views)]
    if len(views) == 1:
        return results[0][0]
    return part_inspection(plan.stored, dict(zip(views, results, strict=True)))


def require_agreement(plan: Plan, export: Export, out: object) -> None:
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
    """The model that an export computes. None where that is the model itself."""
    branches = stored.model.branches
    changed = {
        id(step): step.model_copy(update={"backbone": step.backbone.changed(arithmetic="float32")})
        for branch in branches
        for step in branch.transforms
        if isinstance(step, PatchExtractor) and step.backbone.arithmetic == "int8"
    }

    def steps(transforms: tuple[Transform, ...]) -> tuple[Transform, ...]:
        return tuple(changed.get(id(step), step) for step in transforms)

    twins = tuple(x.model_copy(update={"transforms": steps(x.transforms)}) for x in branches)
    model = stored.model.model_copy(update={"branches": twins})
    return replace(stored, model=model) if changed else None


def write_probes(plan: Plan, probes: Sequence[Probe], out: Path) -> Path:
    """Returns their folder. In its table, each input's column names the file that holds it."""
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
