"""Where in a photo its score comes from, found by covering one place after another."""

from itertools import product

import numpy as np
from scipy.ndimage import gaussian_filter

from qcsvm.core.arrays import Array, Matrix
from qcsvm.core.labels import predicted_classes
from qcsvm.core.rows import Rows
from qcsvm.core.threads import ordered_map
from qcsvm.data.images import resized
from qcsvm.model.branch import Branch
from qcsvm.vision.regions import leading_crops

_PLACES = 256
_REFERENCES = 5
# For normal noise, the standard deviation over the median size.
_DEVIATIONS_A_MEDIAN = 1.48


def occlusion_heat(branch: Branch, photo: Rows, jobs: int) -> Matrix:
    """Over the region: how far the score falls when a place is made to look like a good part."""
    picture = branch.region_of(photo)[0]
    rest = branch.transforms[len(leading_crops(branch.transforms)) :]
    inner = branch.model_copy(update={"transforms": rest})
    own = branch.judge(photo).outputs
    column = int(own.argmax())
    change = _without_noise(_reference(branch, photo, own, picture) - picture)

    height, width, _ = picture.shape
    spacing = max(1.0, (height * width / _PLACES) ** 0.5)
    down, across = _bumps(height, spacing), _bumps(width, spacing)

    def fall(place: tuple[Array, Array]) -> float:
        covered = picture + np.outer(*place)[..., None] * change
        if picture.dtype == np.uint8:
            covered = np.rint(covered).clip(0, 255)
        outputs = inner.judge(Rows.of_pictures(covered.astype(picture.dtype)[None])).outputs
        return float(own[0, column] - outputs[0, column])

    falls = np.reshape(list(ordered_map(fall, product(down, across), jobs)), (len(down), -1))
    spread_down, spread_across = (bumps**2 / (bumps**2).sum(axis=0) for bumps in (down, across))
    return spread_down.T @ falls @ spread_across


def _without_noise(change: Array) -> Array:
    """A cover must leave the photo its own grain, or texture features react to every cover."""
    coarse = gaussian_filter(change, 1, axes=(0, 1))
    noise = _DEVIATIONS_A_MEDIAN * np.median(np.abs(change - coarse))
    stands_out = np.clip(np.abs(coarse) / (1.5 * noise + 1e-6) - 0.5, 0, 1)
    return stands_out * gaussian_filter(change, 0.7, axes=(0, 1))


def _bumps(length: int, spacing: float) -> Matrix:
    """Overlapping covers along one side, with soft edges, which add no edge to the photo."""
    count = max(1, round(length / spacing))
    centres = (np.arange(count) + 0.5) * length / count - 0.5
    reach = np.abs(np.arange(length) - centres[:, None]) * count / length
    return np.clip(1.6 - reach * 1.2, 0, 1)


def _reference(branch: Branch, photo: Rows, outputs: Matrix, picture: Array) -> Array:
    """The mean of the most similar good photos; with several classes, of the other classes'."""
    guard, guard_result = branch.guard, branch.guard_result(photo)
    assert guard is not None and guard_result is not None
    is_fit = guard.classes <= 0
    if outputs.shape[1] > 1:
        is_fit = guard.classes != predicted_classes(outputs)[0]
    members = np.flatnonzero(is_fit)
    nearest = members[np.argsort(guard_result.distances[0, members], kind="stable")[:_REFERENCES]]
    previews = [np.atleast_3d(np.asarray(guard.preview(each), np.float32)) for each in nearest]
    return resized(np.mean(previews, axis=0), (picture.shape[1], picture.shape[0]))
