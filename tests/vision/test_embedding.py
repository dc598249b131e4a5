"""The `embedding` step, on tiny untrained networks so that nothing is downloaded."""

import shutil
import subprocess
import zipfile

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.common import command, photo_of, refusal, rows_of, spot, start, summary_of, train
from support.tiny_network import save_backbone

from qcsvm.core.rows import Rows
from qcsvm.vision.embedding import Embedding

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def test_it_pools_the_networks_own_tokens(tmp_path):
    network, picture = save_backbone(tmp_path), spot(0, True, (28, 28))[..., None]
    step = Embedding(model=str(tmp_path), size=28, layers=1, pooling="mean_max")
    found = step.fit(Rows.of_pictures(picture[None]), np.empty(0)).of_picture(picture)
    levels = (picture / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    tokens = (
        network(torch.tensor(levels).permute(2, 0, 1)[None].float()).last_hidden_state[0].detach()
    )
    expected = torch.cat([tokens[0], tokens[1:].mean(0), tokens[1:].amax(0)])
    assert found == pytest.approx(expected.numpy(), abs=0.02)


@pytest.mark.parametrize("kind", ["transformer", "convolutional"])
def test_the_model_pins_its_backbone_by_hash(kind, tmp_path, spots, monkeypatch):
    save_backbone(tmp_path / "net", kind)
    features = [{"embedding": {"model": "net", "size": 56}}, "standardize"]
    run = train(tmp_path, spots, ["svm"], features=features, validation={"holdout": 0.2})
    model, held = run / "model.qcsvm", rows_of(run / "holdout.csv")[0]
    assert summary_of(run)["holdout"]["accuracy"] > 0.9
    assert tmp_path.name not in zipfile.Path(model, "model.json").read_text()
    assert start("predict", model, photo_of(run, held)).wait() == 0
    shutil.move(tmp_path / "net", tmp_path / "on the line")
    lost = start("predict", model, photo_of(run, held), stderr=subprocess.PIPE)
    assert b"Set QCSVM_BACKBONE" in lost.communicate()[1]
    monkeypatch.setenv("QCSVM_BACKBONE", str(tmp_path / "on the line"))
    assert rows_of(command("predict", model, photo_of(run, held)))[0]["score"] == held["score"]
    command("explain", model, photo_of(run, held), "--out", tmp_path)
    is_dinov2 = kind == "transformer"
    exported = command("export", model, "-o", tmp_path / "m.onnx", status=int(not is_dinov2))
    assert ("0 verdicts flipped" if is_dinov2 else "embedding") in exported.output
    save_backbone(tmp_path / "other", kind, seed=1)
    monkeypatch.setenv("QCSVM_BACKBONE", str(tmp_path / "other"))
    assert "not the one" in command("predict", model, photo_of(run, held), status=1).stderr


def test_a_backbones_own_code_is_never_run(tmp_path, spots):
    save_backbone(tmp_path / "net")
    (tmp_path / "net/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "net/config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}}'
    )
    assert "cannot be loaded" in refusal(
        tmp_path, spots, features=[{"embedding": {"model": "net"}}]
    )
    assert not (tmp_path / "ran").exists()


def test_a_backbone_whose_weights_have_other_names_is_refused(tmp_path, spots):
    save_backbone(tmp_path / "net", "convolutional")
    file = tmp_path / "net/model.safetensors"
    save_file({f"other.{key}": values for key, values in load_file(file).items()}, file)
    features = [{"embedding": {"model": "net"}}]
    assert "would be left random" in refusal(tmp_path, spots, features=features)
