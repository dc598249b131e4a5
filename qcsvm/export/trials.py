"""The photos and table rows on which an export is compared with the model before it is written."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, cycle, islice
from pathlib import Path

import numpy as np

from qcsvm.baselines.predictors import Neighbours
from qcsvm.baselines.standardize import Standardization
from qcsvm.core.arrays import Array, Matrix, dense
from qcsvm.core.errors import QcsvmError
from qcsvm.data.catalogue import PhotoRecord, SkippedFile
from qcsvm.data.folders import files_below, is_picture, why_no_photo
from qcsvm.data.images import LUMA, Decoding, PhotoError, resized
from qcsvm.data.layouts import log_skipped
from qcsvm.data.tables import read_table
from qcsvm.export.plan import Plan
from qcsvm.model.branch import Branch
from qcsvm.model.inspector import decoding_of, identified
from qcsvm.svm.predictor import KernelExpansion
from qcsvm.svm.preprocessing import Scaling

# An export is tried on between these numbers of stored previews: the most that fit the pixels.
_MAX_TRIALS = 200
_MIN_TRIALS = 6
_MAX_TOTAL_PIXELS = 30_000_000


@dataclass(frozen=True)
class Trial:
    """One input on which the export and the model are compared, with a name for messages."""

    name: str
    # This holds a frame for each view, or else one row of a table under the key "".
    inputs: Mapping[str, Array]


def own_trials(plan: Plan) -> Iterator[Trial]:
    """Yield test inputs that need no data from the user.

    For photos, these are a black, a white and a noise frame, and the previews of training photos
    that the model stores. For tables they are made-up rows.
    """
    frames = {view: frame for view, frame in plan.frames.items() if frame}
    if not frames:
        rows = _likely_rows(plan.branches[0])
        yield from (Trial(f"row {number}", {"": row}) for number, row in enumerate(rows, 1))
        return
    affordable = _MAX_TOTAL_PIXELS // sum(x.size[0] * x.size[1] for x in frames.values())
    count = _MIN_TRIALS if plan.has_network else np.clip(affordable, _MIN_TRIALS, _MAX_TRIALS)
    for shots in zip(*(_built_in_frames(plan, view, int(count)) for view in frames), strict=False):
        yield Trial(shots[0][0], dict(zip(frames, (pixels for _, pixels in shots), strict=True)))


def _built_in_frames(plan: Plan, view: str, count: int) -> Iterator[tuple[str, Array]]:
    """Yield the name and pixels of three frames with no part, and of up to `count` previews."""
    frame, guard = plan.frames[view], plan.stored.model.branches_of(view)[0].guard
    assert frame is not None
    shape, rng = (*frame.size[::-1], frame.channels), np.random.default_rng(0)
    yield "a black frame", _as_frame(plan, view, np.zeros(shape))
    yield "a white frame", _as_frame(plan, view, np.full(shape, 255))
    yield "a noise frame", _as_frame(plan, view, 255 * rng.random(shape))
    for exemplar, name in enumerate(guard.names[:count] if guard else ()):
        assert guard is not None
        preview = guard.preview(exemplar).convert("RGB" if frame.channels > 1 else "L")
        levels = resized(np.atleast_3d(np.asarray(preview, np.float32)), frame.size)
        yield f"the preview of {name}", _as_frame(plan, view, levels)


def _as_frame(plan: Plan, view: str, levels: Array) -> Array:
    """Convert gray levels from 0 to 255 into a frame as this view's camera would deliver it."""
    frame = plan.frames[view]
    assert frame is not None
    white = decoding_of(plan.stored, view).white_of(frame.dtype)
    samples = np.rint(levels.clip(0, 255) / 255 * white).clip(0, np.iinfo(frame.dtype).max)
    return samples.astype(frame.dtype).reshape(frame.shape)


def _likely_rows(branch: Branch) -> Matrix:
    """Make up rows on the scale of the training table, which decides what float32 loses."""
    predictor, width = branch.predictor, branch.blank().width
    rows = np.random.default_rng(0).standard_normal((_MAX_TRIALS, width))
    if isinstance(predictor, KernelExpansion | Neighbours):
        known = predictor.vectors if isinstance(predictor, KernelExpansion) else predictor.examples
        if known.rows.width == width and len(known.rows):
            examples = dense(known.rows.take(slice(_MAX_TRIALS)).evaluated())
            rows = examples + 0.1 * examples.std(axis=0) * rows[: len(examples)]
    for step in reversed(branch.transforms):
        if isinstance(step, Standardization) and len(step.centre) == width:
            rows = rows / step.factor + step.centre
        elif isinstance(step, Scaling):
            rows = rows * step.norm
    return rows


def trials_from(path: Path, plan: Plan) -> Iterator[Trial]:
    """Yield test inputs from the user's table, or from their photos in the camera's format."""
    reader = plan.branches[0].reader
    if not isinstance(reader, Decoding):
        table = read_table(path, reader)
        for row, line in enumerate(table.lines):
            yield Trial(f"{path}:{line}", {"": dense(table.values[row : row + 1])[0]})
        return
    by_view = _photos_by_view(path, plan)
    # Any photos of the views will do for a part, and each photo is tried at least once.
    parts = zip(*map(cycle, by_view.values()), strict=False)
    for photos in islice(parts, max(map(len, by_view.values()))):
        pairs = zip(by_view, photos, strict=True)
        yield Trial(" with ".join(photos), {view: _read(plan, view, x) for view, x in pairs})


def _photos_by_view(path: Path, plan: Plan) -> dict[str, list[str]]:
    """List the photos at a path, sorted into the exported views by their file names."""
    model = plan.stored.model
    found = [(path.name, str(path))]
    if path.is_dir():
        files = list(files_below(path))
        found = [(name, file) for name, file in files if is_picture(name)]
        log_skipped(SkippedFile(x, why_no_photo(x)) for x, _ in files if not is_picture(x))
    views = [identified(model, PhotoRecord(photo, name, "")).view for name, photo in found]
    by_view = {}
    for view in plan.frames:
        # With one view exported, a photo whose name tells nothing is taken to show it.
        accepted = {view} if len(plan.frames) > 1 else {view, ""}
        by_view[view] = [x for (_, x), own in zip(found, views, strict=True) if own in accepted]
        if not by_view[view]:
            which = f" whose name shows the view {view}. Export one view with --view"
            raise QcsvmError(f"{path} holds no photos{which if len(plan.frames) > 1 else ''}.")
    return by_view


def _read(plan: Plan, view: str, photo: str) -> Array:
    """Read a photo as the export's input, with the part cut out if the model locates it."""
    frame, reader = plan.frames[view], decoding_of(plan.stored, view)
    assert frame is not None
    takes = {"size": frame.size, "colour": frame.channels > 1}
    camera = reader.model_copy(update=takes | {"resize": reader.resize or not reader.size})
    try:
        if (branch := plan.located.get(view)) is None or branch.locator is None:
            pixels = camera.read(Path(photo)).pixels
            if pixels.shape[1::-1] != frame.size:
                raise PhotoError("is a strip of another length; an export takes only the usual one")
            return _as_frame(plan, view, pixels)
        assert isinstance(branch.reader, Decoding)
        cut_out = branch.locator.of_picture(branch.reader.read(Path(photo)).pixels)
        if cut_out.shape[2] > frame.channels:
            cut_out = cut_out @ LUMA[:, None]
        return _as_frame(plan, view, np.broadcast_to(cut_out, (*frame.size[::-1], frame.channels)))
    except PhotoError as error:
        raise QcsvmError(f"{photo} {error}.") from None


def all_trials(plan: Plan, check: Path | None) -> Iterator[Trial]:
    """Yield all test inputs, starting with the user's, since those make the better probes."""
    return chain(trials_from(check, plan) if check else (), own_trials(plan))
