"""What `init` chooses for learning on places: the resolution, the learner, and what they cost."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.errors import ConfigError
from qcsvm.features.backbones.dinov2 import read_dinov2
from qcsvm.features.backbones.files import DEFAULT_NETWORK, locate
from qcsvm.features.backbones.sessions import hidden_states
from qcsvm.features.backbones.transformer import Transformer
from qcsvm.features.tiling import grid_shape, share_run, tiles_of
from qcsvm.features.tokens import SIZE_STEP, suited_foreground, suited_size

_FOLDS = 5
# With more photos than this many tokens allow, the resolution falls as far as it safely can.
_TOKENS_IN_ALL = 800_000
_PIXEL_RIVALS_AREA, _PIXEL_RIVALS_DEFECTS = 128 * 128, 30
_LOPSIDED = 3
# From so many good parts, a fold that lacks a fifth of them scores much as the final model does.
_GOOD_FOR_FEWER_FOLDS = 150
_TRIAL_PATCHES = 256
# Measured against the network's time for a patch: scoring it, and a million pixels' decoding.
_SCORING_SHARE, _PATCHES_A_MEGAPIXEL = 0.1, 40
# A fit takes about as long as the network takes for so many photos, and a share of the rest.
_PHOTOS_A_FIT = {"nearest_good": (8, 0.0), "local_svm": (20, 0.03)}
# Room for a busy machine.
_LATENCY_SHARE = 0.8


@dataclass(frozen=True)
class TokenProposal:
    # Items of a YAML list, without the dash.
    features: tuple[str, ...]
    learners: tuple[str, ...]
    folds: int
    seconds_a_photo: float
    seconds_to_run: float
    keeps_pixel_rivals: bool
    # Empty, unless the latency took resolution that small defects need.
    caution: str = ""


def propose_tokens(
    pictures: Sequence[Array],
    photos: int,
    good_parts: int,
    defective_parts: int,
    latency: float | None,
    jobs: int,
) -> TokenProposal:
    """From a sample of the pictures; `latency` is in seconds. Offline it raises NoNetworkError."""
    network = read_dinov2(locate(DEFAULT_NETWORK)[0])
    sizes = [(picture.shape[1], picture.shape[0]) for picture in pictures]
    suited = suited_size(sizes, wanted=network.patch * math.sqrt(_TOKENS_IN_ALL / photos))
    foreground = suited_foreground(pictures, suited, network.patch)
    clock = _Clock.of(network, max(sizes, key=math.prod), foreground)
    size = clock.largest_within(latency, suited) if latency else suited
    caution = ""
    if size < suited_size(sizes, wanted=0):
        caution = (
            f"To keep to the latency, the network sees about {size}×{size} pixels in place of "
            f"{suited}×{suited}, so it may miss the smallest defects. Cropping to the part helps."
        )

    name = "local_svm" if defective_parts >= 2 else "nearest_good"
    folds = min(good_parts, 2 * _FOLDS) if good_parts < _GOOD_FOR_FEWER_FOLDS else _FOLDS
    fixed, share = _PHOTOS_A_FIT[name]
    fits = math.ceil(folds / jobs) + 1
    seconds = clock.seconds(size)
    is_small = math.prod(max(sizes, key=math.prod)) <= _PIXEL_RIVALS_AREA
    return TokenProposal(
        features=(
            f"[tokens: {{size: {size}, foreground: {foreground:g}}}]  # a larger size finds "
            "smaller defects, and is slower",
        ),
        learners=_learners(name, is_lopsided=good_parts > _LOPSIDED * defective_parts),
        folds=folds,
        seconds_a_photo=seconds,
        seconds_to_run=seconds * (photos / jobs + fits * (fixed + share * min(photos, 1500))),
        keeps_pixel_rivals=is_small and min(good_parts, defective_parts) >= _PIXEL_RIVALS_DEFECTS,
        caution=caution,
    )


def _learners(name: str, is_lopsided: bool) -> tuple[str, ...]:
    svm = f"local_svm: {{{'class_weight: balanced' * is_lopsided}}}"
    if name == "local_svm":
        return (f"{svm}  # learns the known defects, and rejects what is unlike good parts",)
    return "nearest_good: {}  # needs good parts only", f"{svm}  # joins in once there are defects"


@dataclass(frozen=True)
class _Clock:
    """How long a photo takes on one core of this machine."""

    network: Transformer
    photo_size: tuple[int, int]
    foreground: float
    seconds_a_patch: float

    @classmethod
    def of(cls, network: Transformer, photo_size: tuple[int, int], foreground: float) -> "_Clock":
        patches = np.ones((_TRIAL_PATCHES, len(network.embed.weights)), np.float32)
        positions = np.ones((_TRIAL_PATCHES, network.width), np.float32)
        trials = []
        for _ in range(3):
            # The thread's own time, so that other programs do not lower the resolution.
            start = time.thread_time()
            hidden_states(network, (len(network.blocks),), "float32", patches, positions)
            trials.append(time.thread_time() - start)
        seconds = min(trials) / _work(_TRIAL_PATCHES, network.width)
        return cls(network, photo_size, foreground, seconds)

    def seconds(self, size: int) -> float:
        share = share_run(self.foreground)
        tiles = tiles_of(*grid_shape(*self.photo_size, size, self.network.patch), share)
        work = len(tiles) * _work(share * tiles[0].cells.size, self.network.width)
        decoding = _PATCHES_A_MEGAPIXEL * math.prod(self.photo_size) / 1e6
        return self.seconds_a_patch * (work * (1 + _SCORING_SHARE) + decoding)

    def largest_within(self, latency: float, most: int) -> int:
        for size in range(most, SIZE_STEP, -SIZE_STEP):
            if self.seconds(size) <= _LATENCY_SHARE * latency:
                return size
        least = math.ceil(1000 * self.seconds(2 * SIZE_STEP) / _LATENCY_SHARE)
        raise ConfigError(
            f"The network cannot keep to {1000 * latency:g} ms a photo on this machine: at its "
            f"lowest resolution it needs {least} ms. Allow more, or use the pixel pipelines."
        )


def _work(patches: float, width: int) -> float:
    """In patches without attention, whose products number 2n against the layers' 12 × width."""
    return patches * (1 + patches / (5 * width))
