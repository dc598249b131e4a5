"""Translating a whole model into one ONNX graph, from raw pixels to score and verdict."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qcsvm.core.steps import Transform
from qcsvm.data.images import Decoding
from qcsvm.export.graph import Flow, Graph, Tensor
from qcsvm.export.guard import objection
from qcsvm.export.pictures import decoded
from qcsvm.export.plan import Plan
from qcsvm.export.predictors import predicted
from qcsvm.export.scorers import described_defect
from qcsvm.export.steps import transformed
from qcsvm.export.verdicts import (
    BranchTensors,
    ObjectionFlags,
    Outcome,
    any_of,
    is_good,
    outcome_of_part,
    outcome_of_view,
    predicted_class,
    verdict_by_score,
)
from qcsvm.model.branch import Branch
from qcsvm.vision.regions import cropped_area, leading_crops

VERDICT, CLOSE_CALL = "verdict_code", "close_call"


def onnx_bytes(plan: Plan, margin: float, tells_close_calls: bool = False) -> bytes:
    """Return the content of an ONNX file that computes the model's scores and verdicts.

    A score within `margin` of a limit gets `review`. With `tells_close_calls`, a further output
    flags each photo for which rounding may have changed a choice, such as a nearest neighbour.
    """
    return _Translation(plan, margin).serialised(tells_close_calls)


class _Translation:
    """The ONNX graph of one model while it is being built, with the steps added so far."""

    def __init__(self, plan: Plan, margin: float) -> None:
        self._plan = plan
        self._model = plan.stored.model
        self._margin = margin
        self._graph = Graph(plan.arithmetic)
        # A graph that holds a network takes one photo at a time, and any other takes a batch.
        self._count: int | str = 1 if plan.has_network else "count"
        self._flows: dict[tuple[object, ...], Flow] = {}
        self._close_calls: list[Tensor] = []
        self._maps: dict[str, tuple[Tensor, tuple[int, int]]] = {}
        self._areas: dict[str, tuple[float, ...]] = {}

    def serialised(self, tells_close_calls: bool) -> bytes:
        """Build the whole graph, with its outputs and metadata, and return it as an ONNX file."""
        plan, graph, decision = self._plan, self._graph, self._model.decision
        part = outcome_of_part(self._model, [self._view(view) for view in plan.frames])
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

    def _view(self, view: str) -> Outcome:
        """Add the input of one view to the graph, and everything up to that view's verdict."""
        flow = self._input(view)
        branches = [self._branch(branch, flow) for branch in self._model.branches_of(view)]
        table_rows = None if flow.picture else flow.tensor
        return outcome_of_view(self._model, branches, self._margin, table_rows)

    def _input(self, view: str) -> Flow:
        """Declare the graph's input for one view, and decode it as the model reads its photos."""
        plan, reader = self._plan, self._model.reader_of(view)
        name, frame = plan.input_name(view), plan.frames[view]
        if not isinstance(reader, Decoding):
            return Flow(self._graph.input(name, plan.precision, [self._count, reader.width]))
        assert frame is not None
        pixels = self._graph.input(name, frame.dtype, [self._count, *frame.shape])
        return decoded(pixels, frame, reader)

    def _after(self, steps: Sequence[Transform], photo: Flow) -> Flow:
        """Apply feature steps to a photo, reusing any that another region has already applied."""
        if not steps:
            return photo
        key = (photo.tensor.name, *map(id, steps))
        if key not in self._flows:
            self._flows[key] = transformed(self._after(steps[:-1], photo), steps[-1])
        return self._flows[key]

    def _branch(self, branch: Branch, photo: Flow) -> BranchTensors:
        """Add the feature steps, predictor, defect map and guard of one region to the graph."""
        features = self._after(branch.transforms, photo)
        prediction = predicted(branch.predictor, features, self._learner(branch))
        outputs = (prediction.tensor - branch.centre) / branch.spread
        if prediction.map and features.grid:
            name = self._plan.map_name(branch)
            self._maps[name] = (prediction.map - branch.centre) / branch.spread, features.grid.shape
            self._areas[name] = cropped_area(branch.transforms, (photo.shape[1], photo.shape[0]))
        self._close_calls += prediction.close_calls
        return BranchTensors(
            outputs=outputs,
            objection=self._objection(branch, photo, outputs),
            close_calls=prediction.close_calls,
            kind=self._kind(branch, features, prediction),
        )

    def _objection(self, branch: Branch, photo: Flow, outputs: Tensor) -> ObjectionFlags | None:
        model = self._model
        if not (branch.guard and model.review_unlike):
            return None
        region = self._after(leading_crops(branch.transforms), photo)
        flags = objection(branch.guard, branch.guard_size, region)
        if not branch.guard.goes_by_own_region:
            return flags
        passes = is_good(model, verdict_by_score(model, outputs, margin=0))
        return replace(flags, if_failing=passes.choose(flags.if_passing, flags.if_failing))

    def _kind(self, branch: Branch, features: Flow, prediction: Flow) -> Tensor | None:
        """Return the kind of defect, as a position in the export's list of kinds."""
        if branch.kind_classifier is None:
            return None
        names = branch.kind_classifier.names
        described = described_defect(prediction) if prediction.map else features
        outputs = predicted(branch.kind_classifier.predictor, described, "of the kinds").tensor
        number = predicted_class(outputs, len(names) if len(names) > 2 else 1)
        return number.look_up([self._plan.kinds.index(name) for name in names])

    def _learner(self, branch: Branch) -> str:
        """Return the name that the config gave to a branch's learner, for use in a refusal."""
        about = self._plan.stored.about
        for entry in about.branches:
            if (entry["view"], entry["region"]) == (branch.view, branch.region):
                return str(entry["setting"]["learner"])
        return str(about.setting["learner"])
