"""The steps that run a network, as ONNX expressions. They take one photo at a time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.deploy.export.flow import Flow, Grid, refusal
from qcsvm.deploy.export.graph import Tensor, joined
from qcsvm.deploy.export.pictures import resize
from qcsvm.deploy.export.tiling import are_run
from qcsvm.features.backbones.backbone import StoredBackbone
from qcsvm.features.backbones.graph import network_graph
from qcsvm.features.backbones.transformer import Transformer
from qcsvm.features.embedding import Embedder
from qcsvm.features.patch_extractor import PatchExtractor
from qcsvm.features.pool import STATISTICS, Pooler


def embedding(step: Embedder, flow: Flow) -> Flow:
    loaded = step.backbone
    if not isinstance(loaded, StoredBackbone):
        raise refusal(f"step embedding with {step.source}, which is no plain DINOv2,")
    network, (width, height) = loaded.network, step.size
    patches = _patches(step, resize(flow, step.size), network.patch)
    positions = network.positions_for(height // network.patch, width // network.patch)
    states = _states(network, loaded.layers, patches, patches.graph.numbers(positions))
    summary = _summary(states[:, :1], states[:, len(network.leading) :])
    return _pooled(flow, summary, step.pooling)


def pool(step: Pooler, flow: Flow) -> Flow:
    assert flow.grid is not None
    return _pooled(flow, flow.grid.summary, step.pooling)


def _pooled(flow: Flow, summary: Tensor, pooling: str) -> Flow:
    return Flow(summary[:, : STATISTICS[pooling]].reshape(1, -1), close_calls=flow.close_calls)


def tokens(step: PatchExtractor, flow: Flow) -> Flow:
    graph, backbone, patch = flow.tensor.graph, step.backbone, step.backbone.stride
    network, (rows, columns) = backbone.network, step.shape_for((flow.shape[1], flow.shape[0]))
    flow = resize(flow, (columns * patch, rows * patch))
    is_part = step.part_cells((rows, columns)).ravel()
    is_run = are_run(flow, patch, step.foreground) if step.foreground < 1 else None
    patches, tiles = _patches(backbone, flow, patch), step.tiles((rows, columns))
    positions = graph.numbers(network.positions_for(*tiles[0].cells.shape))
    classes, found = [], []
    for tile in tiles:
        cells, is_own = tile.cells.ravel(), tile.is_own.ravel()
        run = _those_run(is_run, is_part, cells)
        if isinstance(run, Tensor):
            own: Tensor | Array = _ones(graph.numbers(is_own).take(run, 0))
        else:
            own = np.flatnonzero(is_own[run])
        given = patches.take(cells, 0).take(run, 0), positions.reshape(len(cells), -1).take(run, 0)
        states = of_length_one(_states(network, backbone.layers, *given))
        classes.append(states[:, :1])
        found.append(states[:, len(network.leading) :].take(own, 1))
    by_layer = joined(found, 1)
    summary = _in_float16(_summary(joined(classes, 1).reduce("Mean", 1), by_layer))
    groups = [
        by_layer.take(list(map(backbone.layers.index, group)), 0).reduce("Sum", 0, keep=False)
        for group in step.token_layers
    ]
    vectors = joined(list(map(of_length_one, groups)), 1) * len(groups) ** -0.5

    # The tokens come tile by tile, in this order of the cells.
    order = np.concatenate([tile.cells[tile.is_own] for tile in tiles])
    order = np.concatenate([order, np.setdiff1d(np.arange(rows * columns), order)])
    has_token = is_run or graph.numbers(is_part)
    numbers = (has_token.take(order, 0).op("CumSum", np.int64(0)) - 1).at_least(0)
    grid = Grid(
        tokens=_in_float16(vectors),
        summary=summary,
        shape=(rows, columns),
        cells=graph.constant(order).take(_those_run(is_run, is_part, order), 0),
        has_token=has_token,
        numbers=numbers.take(np.argsort(order), 0).cast(np.int64),
        layer_count=len(groups),
        channels=backbone.channels,
    )
    return replace(_pooled(flow, summary, "all"), grid=grid)


def _ones(flags: Tensor) -> Tensor:
    return flags.op("NonZero").reshape(-1)


def _those_run(is_run: Tensor | None, is_part: Array, cells: Array) -> Tensor | Array:
    """Positions among these cells. With no background, all shapes are known beforehand."""
    return _ones(is_run.take(cells, 0)) if is_run else np.flatnonzero(is_part[cells])


def _patches(step: Embedder | StoredBackbone, flow: Flow, side: int) -> Tensor:
    """The network's input: a row for each patch."""
    factor, offset = 1 / np.multiply(step.deviation, 255), np.divide(step.mean, step.deviation)
    levels = flow.tensor.transpose(0, 2, 3, 1) * factor - offset
    by_patch = levels.reshape(flow.shape[0] // side, side, -1, side * 3).transpose(0, 2, 1, 3)
    return by_patch.reshape(-1, side * side * 3)


def _states(
    network: Transformer, layers: Sequence[int], patches: Tensor, positions: Tensor
) -> Tensor:
    """(layers, leading + patches, width)."""
    inputs = {"patches": patches, "positions": positions.reshape(-1, network.width)}
    outputs = patches.graph.inline(network_graph(network, layers), inputs)
    return joined([each.reshape(1, -1, network.width) for each in outputs], 0)


def _summary(classes: Tensor, places: Tensor) -> Tensor:
    extremes = (places.reduce(how, 1) for how in ("Mean", "Max", "Min"))
    return joined([classes, *extremes, places.deviation(1)], 1)


def of_length_one(vectors: Tensor) -> Tensor:
    return vectors / vectors.square().reduce("Sum", -1).op("Sqrt")


def _in_float16(values: Tensor) -> Tensor:
    """Rounded as the model's tokens are, by Veltkamp's split. Runtimes drop a pair of casts."""
    # Spelt as a sum, since 8192 x is exact, and a fused multiply-add then changes nothing.
    spread = values * 2**13 + values
    return spread - (spread - values)
