"""A tiny DINOv2 with random weights, so that tests download nothing and need no PyTorch."""

import json

import numpy as np
from safetensors.numpy import save_file

from support.common import save

WIDTH, PATCH, DEPTH, GRID = 32, 7, 2, 4


def save_tiny_network(folder, seed=0, width=WIDTH):
    """Name the folder in a step, as in `tokens: {model: FOLDER}`."""
    random, weights = np.random.default_rng(seed), {}

    def add(name, *shape, centre=0.0, spread=0.05):
        weights[name] = random.normal(centre, spread, shape).astype(np.float32)

    def add_layer(name, *shape, **options):
        add(f"{name}.weight", *shape, **options)
        add(f"{name}.bias", shape[0])

    add("embeddings.cls_token", 1, 1, width)
    add("embeddings.mask_token", 1, width)
    add("embeddings.position_embeddings", 1, 1 + GRID**2, width)
    add_layer("embeddings.patch_embeddings.projection", width, 3, PATCH, PATCH)
    add_layer("layernorm", width, centre=1)
    for block in (f"encoder.layer.{number}" for number in range(DEPTH)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            add_layer(f"{block}.attention.{name}", width, width, spread=0.2)
        add_layer(f"{block}.mlp.fc1", 4 * width, width, spread=0.2)
        add_layer(f"{block}.mlp.fc2", width, 4 * width, spread=0.1)
        for number in (1, 2):
            add_layer(f"{block}.norm{number}", width, centre=1)
            add(f"{block}.layer_scale{number}.lambda1", width, centre=0.3)
    config = {
        "model_type": "dinov2",
        "hidden_size": width,
        "num_hidden_layers": DEPTH,
        "num_attention_heads": 2,
        "image_size": GRID * PATCH,
        "patch_size": PATCH,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def plate(seed, speck=None, size=(84, 56)):
    """A synthetic part: a noisy ramp, with a speck of 5 × 5 pixels at (x, y, level) if given."""
    width, height = size
    pixels = np.linspace(150, 210, width) + np.random.default_rng(seed).normal(0, 4, size[::-1])
    if speck:
        x, y, level = speck
        pixels[y - 2 : y + 3, x - 2 : x + 3] = level
    assert pixels.shape == (height, width)
    return pixels.clip(0, 255).astype(np.uint8)


def write_plates(folder, good=24, bad=12, seed=0, size=(84, 56)):
    """Folders `good` and `bad`. Returns each speck's (x, y) by the path of its photo."""
    random, places = np.random.default_rng(seed), {}
    for number in range(good):
        save(folder / f"good/{number}.png", plate((seed, 0, number), size=size))
    for number in range(bad):
        x, y = (int(random.integers(4, side - 4)) for side in size)
        path = save(folder / f"bad/{number}.png", plate((seed, 1, number), (x, y, 0), size))
        places[path] = x, y
    return places


def save_backbone(folder, kind="transformer", seed=0):
    """Save a tiny untrained network through `transformers`, which needs the `embedding` extra."""
    import torch
    import transformers

    torch.manual_seed(seed)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 8], depths=[1, 1])
    if kind == "transformer":
        config = transformers.Dinov2Config(
            hidden_size=16, num_hidden_layers=2, num_attention_heads=2, image_size=28, patch_size=7
        )
    network = transformers.AutoModel.from_config(config).eval()
    network.save_pretrained(folder)
    return network
