"""An export runs the network in float32, because few runtimes share int8 operators."""

from dataclasses import replace

from qcsvm.features.base import Transform
from qcsvm.features.patch_extractor import PatchExtractor
from qcsvm.model.file import ModelFile

# In deviations. On real photos, few scores near a limit differ by more between int8 and float32.
LEAST_INT8_MARGIN = 0.2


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
