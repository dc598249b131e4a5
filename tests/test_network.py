"""The network's graph, against transformers where that is installed; and finding its files."""

import json

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file
from tiny_network import PATCH, WIDTH, save_tiny_network

from qcsvm import QcsvmError
from qcsvm.features.backbones import files
from qcsvm.features.backbones.dinov2 import read_dinov2
from qcsvm.features.backbones.graph import network_graph
from qcsvm.features.backbones.running import as_patches, normed_states


def states_of(network, levels):
    patches = as_patches(levels, PATCH)
    positions = network.positions_for(*patches.shape[:2]).reshape(-1, WIDTH)
    return normed_states(network, (1, 2), patches.reshape(len(positions), -1), positions)


@pytest.mark.parametrize("grid", [(4, 4), (3, 9), (1, 2)])
def test_the_graph_gives_the_tokens_of_transformers(grid, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    network = read_dinov2(save_tiny_network(tmp_path))
    levels = np.random.default_rng(0).normal(size=(*np.multiply(grid, PATCH), 3)).astype("f")
    peer = transformers.AutoModel.from_pretrained(tmp_path)
    expected = peer(torch.tensor(levels).permute(2, 0, 1)[None]).last_hidden_state[0].detach()
    found = states_of(network, levels)[-1] * network.gain + network.shift
    assert found == pytest.approx(expected.numpy(), abs=1e-4)


def test_eight_bit_weights_change_little_and_the_graph_is_standard(tmp_path):
    network = read_dinov2(save_tiny_network(tmp_path))
    small = network.in_eight_bits()
    levels = np.random.default_rng(0).normal(size=(21, 35, 3)).astype("f")
    assert small.blocks[0].expand.weights.dtype == np.int8
    # Tokens have variance 1, so these means are cosines.
    assert (states_of(small, levels) * states_of(network, levels)).mean(axis=2).min() > 0.999
    graph = network_graph(small, [2])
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
