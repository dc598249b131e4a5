"""What `init` chooses for learning on patches: the resolution, the depth, and what they cost."""

import math
import time
import timeit
from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from qcsvm.core.errors import ConfigError
from qcsvm.core.threads import one_blas_thread
from qcsvm.data.photos import Photos
from qcsvm.vision.patch_extractor import PatchExtractor
from qcsvm.vision.tokens import LEAST_SIZE, SIZE_STEP, Tokens, suited_size

# Scores are in deviations of each fit's own good parts, so more folds would show no more.
_FOLDS = 5
# With more photos than this many tokens allow, the resolution falls as far as it safely can.
_TOKENS_IN_ALL = 800_000
_PIXEL_RIVALS_AREA, _PIXEL_RIVALS_DEFECTS = 128 * 128, 30
# A fit takes about as long as judging so many photos, and with defects a share of all.
_PHOTOS_A_FIT, _SHARE_A_FIT = 16, 0.06
# What scoring adds to the time of the network; and room for the guard and a busy machine.
_SCORING_SHARE, _LATENCY_SHARE = 0.2, 0.8
# Rather than fall below this share of its resolution, the network stops at the early layer.
_LEAST_SHARE_OF_SIZE = 0.8
# About the smallest spot of good contrast that shows, in patches across.
_SMALLEST_SPOT = 0.4


@dataclass(frozen=True)
class TokenProposal:
    keys: str  # of the step, as YAML
    folds: int
    seconds_a_photo: float
    seconds_to_run: float
    keeps_pixel_rivals: bool
    caution: str  # empty, unless the latency cost something


@dataclass(frozen=True)
class TimingSample:
    """Some of what the network will see: photos, or the cut-outs of located parts."""

    photos: Photos
    seconds: float  # to read one, and to locate its part

    @property
    def largest(self) -> int:
        return int(np.prod(self.photos.sizes, axis=1).argmax())

    def seconds_with(self, step: Tokens) -> float:
        """For a photo, on one core. Other programs do not lower the resolution by being busy."""
        extractor, picture = self.extractor(step), self.photos.one(self.largest)
        with one_blas_thread:
            timer = timeit.Timer(lambda: extractor.grid_of(picture), timer=time.thread_time)
            return self.seconds + (1 + _SCORING_SHARE) * min(timer.repeat(2, 1))

    def extractor(self, step: Tokens) -> PatchExtractor:
        return step.fit(self.photos, seed=0)


def propose_tokens(
    sample: TimingSample,
    photos: int,
    good_parts: int,
    defective_parts: int,
    latency: float | None,
    jobs: int,
) -> TokenProposal:
    """`latency` is in seconds."""
    outline, sizes = sample.photos.outline, sample.photos.sizes
    wanted = SIZE_STEP * math.sqrt(_TOKENS_IN_ALL / photos)
    suited = Tokens(size=suited_size(sizes, 1.0 if outline is None else outline.mean(), wanted))
    if outline is None:
        suited = suited.model_copy(update={"foreground": sample.extractor(suited).foreground})
    step = _within(latency, sample, suited) if latency else suited
    folds, seconds = min(good_parts, _FOLDS), sample.seconds_with(step)
    a_fit = _PHOTOS_A_FIT + (_SHARE_A_FIT * min(photos, 1500) if defective_parts else 0)
    is_small = math.prod(sizes[sample.largest]) <= _PIXEL_RIVALS_AREA
    keys = step.model_dump(exclude_defaults=True).items()
    return TokenProposal(
        keys=", ".join(f"{key}: {value:g}" for key, value in keys),
        folds=folds,
        seconds_a_photo=seconds,
        seconds_to_run=seconds * (photos / jobs + (math.ceil(folds / jobs) + 2) * a_fit),
        keeps_pixel_rivals=is_small and min(good_parts, defective_parts) >= _PIXEL_RIVALS_DEFECTS,
        caution=_caution(sample, step, suited),
    )


def _within(latency: float, sample: TimingSample, suited: Tokens) -> Tokens:
    """The best that keeps to the latency. Small defects need resolution more than depth."""
    extractor = sample.extractor(suited)
    sizes, early = range(LEAST_SIZE, extractor.size + 1, SIZE_STEP), extractor.token_layers[0][0]
    steps = [suited.model_copy(update={"size": size, "depth": early}) for size in sizes]
    steps += [
        suited.model_copy(update={"size": size})
        for size in sizes
        if size >= _LEAST_SHARE_OF_SIZE * extractor.size
    ]
    if count := bisect_right(steps, _LATENCY_SHARE * latency, key=sample.seconds_with):
        return steps[count - 1]
    least = math.ceil(1000 * sample.seconds_with(steps[0]) / _LATENCY_SHARE)
    raise ConfigError(
        f"The network cannot keep to {1000 * latency:g} ms a photo on this machine: at its "
        f"lowest resolution it needs {least} ms. Allow more, or use the pixel pipelines."
    )


def _caution(sample: TimingSample, step: Tokens, suited: Tokens) -> str:
    side, losses = math.sqrt(math.prod(sample.photos.sizes[sample.largest])), []
    if step.depth != suited.depth:
        losses.append(f"stops at layer {step.depth}, which sees texture better than shape")
    if step.size != suited.size:
        now, best = (_SMALLEST_SPOT * SIZE_STEP * side / int(x.size) for x in (step, suited))
        losses.append(
            f"sees about {step.size}×{step.size} pixels in place of {suited.size}×{suited.size}. "
            f"That gives up spots under about {now:.0f} pixels across, in place of {best:.0f}"
        )
    return f"To keep to the latency, the network {', and '.join(losses)}." if losses else ""
