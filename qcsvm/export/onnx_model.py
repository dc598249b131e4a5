"""A model as ONNX, from raw pixels to score and verdict."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from qcsvm.core.labels import GOOD
from qcsvm.core.steps import Transform
from qcsvm.core.verdicts import Verdict
from qcsvm.data.images import Decoding
from qcsvm.export.graph import Flow, Graph, Tensor
from qcsvm.export.guard import Objection, objection
from qcsvm.export.pictures import decoded
from qcsvm.export.plan import Plan
from qcsvm.export.predictors import predicted
from qcsvm.export.scorers import described_defect
from qcsvm.export.steps import transformed
from qcsvm.export.verdicts import (
    NONE,
    Finding,
    any_of,
    decided,
    graver_view,
    if_exact,
    is_finite,
    predicted_class,
    probability_of,
    worse_region,
)
from qcsvm.model.branch import Branch
from qcsvm.vision.regions import cropped_area, leading_crops

VERDICT, CLOSE_CALL = "verdict_code", "close_call"


def onnx_bytes(plan: Plan, margin: float, tells_close_calls: bool = False) -> bytes:
    """A score within the margin of a limit gets `review`."""
    return _Translation(plan, margin).serialised(tells_close_calls)


class _Translation:
    def __init__(self, plan: Plan, margin: float) -> None:
        self._plan, self._model, self._margin = plan, plan.stored.model, margin
        self._graph = Graph(plan.arithmetic)
        # A network takes the patches of one photo.
        self._count: int | str = 1 if plan.has_network else "count"
        self._good = plan.verdicts.index(GOOD) if GOOD in plan.verdicts else NONE
        self._flows: dict[tuple[object, ...], Flow] = {}
        self._close_calls: list[Tensor] = []
        self._maps: dict[str, tuple[Tensor, tuple[int, int]]] = {}
        self._areas: dict[str, tuple[float, ...]] = {}

    def serialised(self, tells_close_calls: bool) -> bytes:
        plan, graph, decision = self._plan, self._graph, self._model.decision
        part = reduce(graver_view, [self._view(view) for view in plan.frames])
        outputs = {"score": (part.score, plan.precision), VERDICT: (part.verdict, np.int64)}
        metadata = {
            "verdicts": json.dumps(plan.verdicts),
            "name": self._model.name,
            "pass_below": repr(decision.pass_below),
            "fail_from": repr(decision.fail_from),
            "threshold": repr(decision.threshold),
            "model_sha256": plan.stored.sha256,
            "margin": repr(self._margin),
        }
        if self._model.probability:
            outputs["probability"] = part.probability, plan.precision
        if plan.kinds:
            outputs["kind"], metadata["kinds"] = (part.kind, np.int64), json.dumps(plan.kinds)
        if tells_close_calls:
            outputs[CLOSE_CALL] = any_of([part.verdict * 0, *self._close_calls]), np.int64
        for name, (values, dtype) in outputs.items():
            graph.output(name, values.reshape(-1), dtype, [self._count])
        for name, (scores, shape) in self._maps.items():
            graph.output(name, scores, plan.precision, [self._count, *shape])
            metadata["maps"] = json.dumps(self._areas)
        return graph.serialised(metadata)

    def _view(self, view: str) -> Finding:
        flow, names = self._input(view), self._plan.verdicts
        branches = [self._branch(branch, flow) for branch in self._model.branches_of(view)]
        findings, are_sound, close_calls, objections = zip(*branches, strict=True)
        worst = reduce(worse_region, findings)
        to_review = any_of([*close_calls, *self._objects(worst, [*filter(None, objections)])])
        # Some runtimes' Max and Min drop what is not a number, so a table's row is tested too.
        is_sound = reduce(
            Tensor.at_most, are_sound + (() if flow.picture else (is_finite(flow.tensor),))
        )
        is_sound = if_exact(is_sound)
        verdict = to_review.choose(names.index(Verdict.REVIEW, -2), worst.verdict)
        is_usable = is_sound * (1 - to_review)
        return replace(
            worst,
            verdict=is_sound.choose(verdict, names.index(Verdict.ERROR, -1)),
            kind=(is_usable * (1 - verdict.equals(self._good))).choose(worst.kind, NONE),
            probability=is_usable.choose(worst.probability, NONE),
        )

    def _objects(self, worst: Finding, objections: Sequence[Objection]) -> list[Tensor]:
        """As `first_of` decides."""
        if not objections:
            return []
        failing = reduce(Tensor.__add__, (each.if_failing for each in objections))
        is_unusable = failing > (len(objections) / 2 if objections[0].takes_most_regions else 0)
        is_unusual = any_of([each.if_passing for each in objections])
        return [worst.verdict.equals(self._good).choose(is_unusual, is_unusable)]

    def _input(self, view: str) -> Flow:
        plan, reader = self._plan, self._model.reader_of(view)
        name, frame = plan.input_name(view), plan.frames[view]
        if not isinstance(reader, Decoding):
            return Flow(self._graph.input(name, plan.precision, [self._count, reader.width]))
        assert frame is not None
        pixels = self._graph.input(name, frame.dtype, [self._count, *frame.shape])
        return decoded(pixels, frame, reader)

    def _after(self, steps: Sequence[Transform], photo: Flow) -> Flow:
        """Regions share their common steps, and with them the run of the network."""
        if steps and (key := (photo.tensor.name, *map(id, steps))) not in self._flows:
            self._flows[key] = transformed(self._after(steps[:-1], photo), steps[-1])
        return self._flows[key] if steps else photo

    def _branch(
        self, branch: Branch, photo: Flow
    ) -> tuple[Finding, Tensor, Tensor, Objection | None]:
        """Also whether its outputs are finite or a close call, and what its guard says."""
        model = self._model
        region, features = (
            self._after(steps, photo)
            for steps in (leading_crops(branch.transforms), branch.transforms)
        )
        found = predicted(branch.predictor, features, self._learner(branch))
        outputs = (found.tensor - branch.centre) / branch.spread
        if found.map and features.grid:
            name = self._plan.map_name(branch)
            self._maps[name] = (found.map - branch.centre) / branch.spread, features.grid.shape
            self._areas[name] = cropped_area(branch.transforms, (photo.shape[1], photo.shape[0]))
        self._close_calls += found.close_calls
        own = None
        if branch.guard and model.review_unlike:
            own = objection(branch.guard, branch.guard_size, region)
            if branch.guard.goes_by_own_region:
                passes = decided(model, outputs, 0).equals(self._good)
                own = replace(own, if_failing=passes.choose(own.if_passing, own.if_failing))
        score, verdict = outputs.reduce("Max", 1), decided(model, outputs, self._margin)
        kind = self._kind(branch, features, found) if branch.kind_classifier else verdict * 0 + NONE
        finding = Finding(score, verdict, kind, probability_of(model, score))
        return finding, is_finite(outputs), any_of([verdict * 0, *found.close_calls]), own

    def _kind(self, branch: Branch, features: Flow, found: Flow) -> Tensor:
        assert branch.kind_classifier is not None
        names = branch.kind_classifier.names
        described = described_defect(found) if found.map else features
        outputs = predicted(branch.kind_classifier.predictor, described, "of the kinds").tensor
        own = predicted_class(outputs, len(names) if len(names) > 2 else 1)
        numbers = [self._plan.kinds.index(name) for name in names]
        return (own.equals(np.arange(len(names))) * numbers).reduce("Sum", 1)

    def _learner(self, branch: Branch) -> str:
        about, place = self._plan.stored.about, (branch.view, branch.region)
        own = (x["setting"] for x in about.branches if (x["view"], x["region"]) == place)
        return str(next(own, about.setting)["learner"])
