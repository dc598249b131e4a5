"""Loading a pretrained network from its files, and the base class of the steps that use one."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.cache import Cache
from qcsvm.core.errors import ConfigError, QcsvmError
from qcsvm.core.steps import NoFeaturesError
from qcsvm.vision.backbones.backbone import Backbone, StoredBackbone, spaced_layers
from qcsvm.vision.backbones.files import (
    CONFIG,
    DEFAULT_NETWORK,
    FOLDER_VARIABLE,
    WEIGHTS,
    Colour,
    NoNetworkError,
    folder_for_model,
    how_to_mend,
    locate,
    pixel_statistics,
    read_settings,
    weights_hash,
)
from qcsvm.vision.backbones.int8 import for_int8
from qcsvm.vision.backbones.pytorch import PyTorchBackbone
from qcsvm.vision.backbones.transformer import Block, Dense, Transformer
from qcsvm.vision.steps import PhotoStep

WITHOUT_NETWORK = (
    "The pixel and `patches` pipelines need no network. They learn from good and defective photos "
    "together, and judge a photo as a whole, so they can miss small defects."
)

_loading = threading.Lock()


def depth_of(folder: Path) -> int:
    """Return the number of layers of the DINOv2 network in this folder."""
    return int(read_settings(folder / CONFIG).get("num_hidden_layers", 0))


def stored_backbone(
    source: str, folder: Path, revision: str | None, layers: Sequence[int]
) -> StoredBackbone:
    """Load a DINOv2 network in the form in which a model stores it, to read the given layers.

    Its weights are rounded to int8, and the blocks after the deepest of those layers are dropped.
    """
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

    return Cache("backbone", source, revision, mean, deviation, *layers).get(sha256, prepared)


def backbone_from_files(
    source: str, revision: str | None, sha256: str, mean: Colour, deviation: Colour, count: int
) -> Backbone:
    """Load any network as published, in float32, after checking its files against `sha256`.

    It returns `count` evenly spaced layers, whose tokens are normalised to a variance of 1.
    """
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
    """Load a network from the folder `copy`, or else from its source, and keep it in memory."""
    folder = Path(copy) if copy else folder_for_model(source, revision, sha256)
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


def is_dinov2(folder: Path) -> bool:
    """Tell whether the folder holds a DINOv2 of the design that runs without PyTorch.

    The giant network, and those with registers, are of other designs.
    """
    config = read_settings(folder / CONFIG)
    is_plain = config.get("hidden_act", "gelu") == "gelu" and not config.get("use_swiglu_ffn")
    return config.get("model_type") == "dinov2" and is_plain and config.get("qkv_bias", True)


def read_dinov2(folder: Path) -> Transformer:
    """Read the weights of a DINOv2 network from its Hugging Face files, in float32."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    config = read_settings(folder / CONFIG)
    try:
        # A network that was saved with a classifier on top has this prefix.
        named = {key.removeprefix("dinov2."): x for key, x in load_file(folder / WEIGHTS).items()}
        projection = named["embeddings.patch_embeddings.projection.weight"]
        positions = named["embeddings.position_embeddings"][0].astype(np.float32)
        heads = config["num_attention_heads"]
        return Transformer(
            patch=projection.shape[-1],
            heads=heads,
            epsilon=config.get("layer_norm_eps", 1e-6),
            embed=Dense.of(
                projection.transpose(2, 3, 1, 0).reshape(-1, len(projection)),
                named["embeddings.patch_embeddings.projection.bias"],
            ),
            leading=named["embeddings.cls_token"][0] + positions[:1],
            positions=positions[1:],
            blocks=tuple(
                _block(named, f"encoder.layer.{number}", heads)
                for number in range(config["num_hidden_layers"])
            ),
            gain=named["layernorm.weight"].astype(np.float32),
            shift=named["layernorm.bias"].astype(np.float32),
        )
    except KeyError as error:
        raise QcsvmError(
            f"The network in {folder} lacks {error}, so its {WEIGHTS} and {CONFIG} do not belong "
            f"together. {how_to_mend(folder)}"
        ) from None
    except (SafetensorError, OSError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())[:200]
        raise QcsvmError(
            f"The network in {folder} cannot be loaded: {cause}\n{how_to_mend(folder)}"
        ) from error


def _block(named: dict[str, Array], prefix: str, heads: int) -> Block:
    """Build one block from the named weights, with its norms and layer scales folded in."""

    def layer(name: str, norm: str = "", factor: Array | float = 1.0) -> tuple[Array, Array]:
        weights = named[f"{prefix}.{name}.weight"].T.astype(np.float64)
        bias = named[f"{prefix}.{name}.bias"]
        if norm:
            # Unlike BLAS, einsum gives the same sums with any number of threads.
            bias = bias + np.einsum("i,ij->j", named[f"{prefix}.{norm}.bias"], weights)
            weights = named[f"{prefix}.{norm}.weight"][:, None] * weights
        return weights * factor, bias * factor

    first, second = (named[f"{prefix}.layer_scale{number}.lambda1"] for number in (1, 2))
    factors = {"query": (len(first) // heads) ** -0.5, "key": 1.0, "value": 1.0}
    parts = [layer(f"attention.attention.{name}", "norm1", x) for name, x in factors.items()]
    return Block(
        attend=Dense.of(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))),
        mix=Dense.of(*layer("attention.output.dense", factor=first)),
        expand=Dense.of(*layer("mlp.fc1", "norm2")),
        contract=Dense.of(*layer("mlp.fc2", factor=second)),
    )


class PretrainedStep(PhotoStep):
    """A feature step that runs a pretrained network, which its `model` key names."""

    model: str = DEFAULT_NETWORK
    """The network: a name on Hugging Face, or a folder with config.json and model.safetensors."""

    def located(self, folder: Path) -> Self:
        path = folder / self.model
        return self.model_copy(update={"model": str(path.resolve())}) if path.is_dir() else self

    def with_paths(self, rewritten: Callable[[Path], Path]) -> Self:
        if not self.is_local:
            return self
        return self.model_copy(update={"model": rewritten(Path(self.model)).as_posix()})

    def parameters(self) -> dict[str, Any]:
        return super().parameters() | {"model": self.network_name}

    @property
    def is_local(self) -> bool:
        """Tell whether `model` is a folder on this machine, which `located` has made absolute."""
        return Path(self.model).is_absolute()

    @property
    def network_name(self) -> str:
        """Return the network's name for tables and models, without the path of a local folder."""
        return Path(self.model).name if self.is_local else self.model

    def files(self) -> tuple[Path, str | None]:
        """Return the network's folder, and its revision if it came from Hugging Face."""
        try:
            return locate(self.model)
        except NoNetworkError as error:
            raise NoFeaturesError(f"{error}\n{WITHOUT_NETWORK}") from error
