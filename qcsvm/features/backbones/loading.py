"""From a pretrained network's files to a backbone."""

import os
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from qcsvm.core.cache import FeatureCache
from qcsvm.core.errors import ConfigError, QcsvmError
from qcsvm.features.backbones.backbone import Backbone, StoredBackbone, spaced_layers
from qcsvm.features.backbones.dinov2 import is_dinov2, read_dinov2
from qcsvm.features.backbones.files import (
    CONFIG,
    FOLDER_VARIABLE,
    Colour,
    how_to_mend,
    locate,
    pixel_statistics,
    read_settings,
    weights_hash,
)
from qcsvm.features.backbones.pytorch import PyTorchBackbone
from qcsvm.features.backbones.quantisation import for_int8

_loading = threading.Lock()


def depth_of(folder: Path) -> int:
    """The number of layers of a DINOv2."""
    return int(read_settings(folder / CONFIG).get("num_hidden_layers", 0))


def stored_backbone(
    source: str, folder: Path, revision: str | None, layers: Sequence[int]
) -> StoredBackbone:
    """A DINOv2 in int8, without the blocks after the deepest of the layers."""
    if not is_dinov2(folder):
        raise ConfigError(
            f"tokens.model is {source}, but the step runs only DINOv2 of the small, base "
            "or large size, without registers. The embedding step takes other networks."
        )
    sha256, (mean, deviation) = weights_hash(folder), pixel_statistics(folder)

    def prepared() -> StoredBackbone:
        network = read_dinov2(folder)
        if max(layers) > len(network.blocks):
            raise ConfigError(
                f"The network {source} has {len(network.blocks)} layers, so no layer {max(layers)}."
            )
        return StoredBackbone(
            source=source,
            revision=revision,
            sha256=sha256,
            network=for_int8(network.changed(blocks=network.blocks[: max(layers)])),
            mean=mean,
            deviation=deviation,
            layers=tuple(layers),
            arithmetic="int8",
            probe=np.zeros(0),
        ).with_probe()

    return FeatureCache("backbone", source, revision, mean, deviation, *layers).get(
        sha256, prepared
    )


def backbone_from_files(
    source: str, revision: str | None, sha256: str, mean: Colour, deviation: Colour, count: int
) -> Backbone:
    """Any network as published, in float32, for `count` evenly spaced layers of variance 1."""
    copy = os.environ.get(FOLDER_VARIABLE)
    with _loading:
        return _from_files(source, revision, sha256, mean, deviation, count, copy)


@lru_cache(maxsize=2)
def _from_files(
    source: str,
    revision: str | None,
    sha256: str,
    mean: Colour,
    deviation: Colour,
    count: int,
    copy: str | None,
) -> Backbone:
    folder = Path(copy) if copy else locate(source, revision)[0]
    if weights_hash(folder) != sha256:
        raise QcsvmError(
            f"The backbone in {folder} is not the one that the model was trained with "
            f"({source}, hash {sha256[:12]}). Point {FOLDER_VARIABLE} at a copy of that one, "
            f"or mend this one. {how_to_mend(folder)}"
        )
    if not is_dinov2(folder):
        return PyTorchBackbone(folder, mean, deviation, count)
    network = read_dinov2(folder)
    return StoredBackbone(
        source=source,
        revision=revision,
        sha256=sha256,
        network=network.changed(gain=np.ones_like(network.gain), shift=0 * network.shift),
        mean=mean,
        deviation=deviation,
        layers=spaced_layers(len(network.blocks), count),
        arithmetic="float32",
        probe=np.zeros(0),
    )
