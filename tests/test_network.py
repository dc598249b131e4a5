"""The network's graph, against transformers where that is installed; and finding its files."""

import json

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file
from tiny_network import PATCH, save_tiny_network

from qcsvm import QcsvmError
from qcsvm.features.backbones import files
from qcsvm.features.backbones.backbone import of_length_one
from qcsvm.features.backbones.dinov2 import read_dinov2
from qcsvm.features.backbones.graph import network_graph
from qcsvm.features.backbones.loading import stored_backbone


def backbone_of(folder, layers=(1, 2), **changes):
    return stored_backbone("tiny", folder, None, layers).changed(**changes)


def published(folder):
    """The network as it is in its files."""
    return backbone_of(folder, network=read_dinov2(folder), arithmetic="float32", probe=np.zeros(0))


def noise(rows, columns):
    return np.random.default_rng(0).integers(0, 256, (rows * PATCH, columns * PATCH, 3), np.uint8)


@pytest.mark.parametrize("grid", [(4, 4), (3, 9), (1, 2)])
def test_the_backbone_gives_the_tokens_of_transformers(grid, tiny_network):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    backbone, picture = published(tiny_network), noise(*grid)
    levels = torch.tensor((picture / 255 - backbone.mean) / backbone.deviation).float()
    peer = transformers.AutoModel.from_pretrained(tiny_network)
    expected = peer(levels.permute(2, 0, 1)[None]).last_hidden_state[0].detach().numpy()
    maps = backbone.feature_maps(picture)
    assert np.vstack([maps.classes[-1], maps.patches[-1]]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("arithmetic", ["int8", "float32"])
def test_eight_bits_change_little(arithmetic, tiny_network):
    small = backbone_of(tiny_network, arithmetic=arithmetic)
    found, expected = (
        of_length_one(np.stack(each.feature_maps(noise(3, 5)).patches))
        for each in (small, published(tiny_network))
    )
    assert small.arithmetic_here == arithmetic
    assert (found * expected).sum(axis=2).min() > 0.999


def test_only_the_blocks_that_run_are_stored_and_their_plain_graph_is_standard(tiny_network):
    network = backbone_of(tiny_network, layers=(1,)).network
    assert [block.expand.weights.dtype for block in network.blocks] == [np.int8]
    graph = network_graph(network, [1])
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} == {""}


def test_weights_that_are_missing_or_cut_short_are_refused(tmp_path):
    file = save_tiny_network(tmp_path) / "model.safetensors"
    weights = load_file(file)
    del weights["encoder.layer.1.mlp.fc2.bias"]
    save_file(weights, file)
    with pytest.raises(QcsvmError, match=r"lacks 'encoder\.layer\.1\.mlp\.fc2\.bias'"):
        read_dinov2(tmp_path)
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(QcsvmError, match="cannot be loaded"):
        read_dinov2(tmp_path)


@pytest.mark.parametrize(
    ("settings", "mean", "deviation"),
    [
        ({"image_mean": 0.5, "image_std": 0.25}, 0.5, 0.25),
        ({"image_mean": [0.5] * 3, "do_normalize": False}, 0, 1),
        ({"image_mean": 127.5, "image_std": 51, "do_rescale": False}, 0.5, 0.2),
    ],
)
def test_the_preprocessors_settings_are_honoured(settings, mean, deviation, tmp_path):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    assert files.pixel_statistics(tmp_path) == ((mean,) * 3, (deviation,) * 3)


def test_unusable_pixel_statistics_are_refused(tmp_path):
    (tmp_path / "preprocessor_config.json").write_text('{"image_std": [1, 2]}')
    with pytest.raises(QcsvmError, match="no usable image_mean"):
        files.pixel_statistics(tmp_path)


def test_the_default_network_is_pinned_by_revision_and_hash(tmp_path, monkeypatch):
    revisions = []

    def download(source, revision, **options):
        revisions.append(revision)
        return save_tiny_network(tmp_path)

    monkeypatch.delenv("QCSVM_BACKBONE", raising=False)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    with pytest.raises(QcsvmError, match="hash differs"):
        files.locate(files.DEFAULT_NETWORK)
    assert [len(revision) for revision in revisions] == [40]
