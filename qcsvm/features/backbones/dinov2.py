"""Reading DINOv2 from the files that Hugging Face publishes."""

from pathlib import Path

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.errors import QcsvmError
from qcsvm.features.backbones.files import CONFIG, WEIGHTS, how_to_mend, read_settings
from qcsvm.features.backbones.transformer import Block, Dense, Transformer


def is_dinov2(folder: Path) -> bool:
    """Whether it is of the design that runs here; the giant one and those with registers differ."""
    config = read_settings(folder / CONFIG)
    is_plain = config.get("hidden_act", "gelu") == "gelu" and not config.get("use_swiglu_ffn")
    return config.get("model_type") == "dinov2" and is_plain and config.get("qkv_bias", True)


def read_dinov2(folder: Path) -> Transformer:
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
