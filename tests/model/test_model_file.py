import io
import json
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import command, rows_of, spot

import qcsvm
from qcsvm.cli import cli
from qcsvm.model.file import FORMAT_VERSION


def members_of(model):
    with zipfile.ZipFile(model) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewritten(model, target, changes, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(target, "w", compression) as archive:
        for name, content in (members_of(model) | changes).items():
            archive.writestr(name, content)
    return target


def test_a_newer_format_is_refused(spot_model, tmp_path):
    index = json.loads(members_of(spot_model)["model.json"]) | {
        "format_version": FORMAT_VERSION + 1
    }
    newer = rewritten(spot_model, tmp_path / "m", {"model.json": json.dumps(index)})
    assert "Upgrade" in command("info", newer, status=1).stderr


def test_a_pickle_is_never_loaded(spot_model, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    content = io.BytesIO()
    np.save(content, np.array([Trap()]), allow_pickle=True)
    trapped = rewritten(spot_model, tmp_path / "m", {"0.npy": content.getvalue()})
    assert "damaged" in command("info", trapped, status=1).stderr
    assert not (tmp_path / "ran").exists()


def test_the_unpacked_size_is_limited(spot_model, tmp_path, monkeypatch):
    monkeypatch.setattr("qcsvm.core.packing.MAX_MODEL_BYTES", 10**6)
    large = rewritten(spot_model, tmp_path / "m", {"padding": bytes(10**6)}, zipfile.ZIP_DEFLATED)
    assert "limit" in command("info", large, status=1).stderr


@settings(max_examples=200)
@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 8))
def test_a_flipped_bit_or_a_cut_never_changes_a_result(spot_model, tmp_path_factory, place, bit):
    content, path = bytearray(spot_model.read_bytes()), tmp_path_factory.getbasetemp() / "damaged"
    at = int(place * len(content))
    content[at:] = b"" if bit == 8 else bytes([content[at] ^ 1 << bit]) + content[at + 1 :]
    path.write_bytes(content)
    try:
        inspector = qcsvm.load(path)
    except qcsvm.QcsvmError as error:
        assert "damaged" in str(error)
    else:
        assert inspector.inspect(spot(0, True)) == qcsvm.load(spot_model).inspect(spot(0, True))


def places_in(node):
    keys = (
        node
        if isinstance(node, dict)
        else range(min(len(node), 2))
        if isinstance(node, list)
        else ()
    )
    for key in keys:
        yield node, key
        yield from places_in(node[key])


@pytest.mark.parametrize(
    "value", [None, -1, 10**7, "x", [], {}, {"array": "0.npy"}, {"kind": "x"}], ids=str
)
@pytest.mark.slow
def test_an_edit_of_the_index_is_refused_or_keeps_the_verdicts(spot_model, spots, tmp_path, value):
    index, path = json.loads(members_of(spot_model)["model.json"]), tmp_path / "edited"
    photos = [str(spots / name / "0.png") for name in ("good", "bad")]
    for node, key in list(places_in(index)):
        original, node[key] = node[key], value
        rewritten(spot_model, path, {"model.json": json.dumps(index)})
        node[key] = original
        for words in (["info", str(path)], ["predict", str(path), *photos]):
            result = CliRunner().invoke(cli, words, catch_exceptions=False)
            assert result.exit_code == 0 or "Error:" in result.stderr, key
            assert len(result.output) < 10_000, key
        verdicts = [row["verdict"] for row in rows_of(result)]
        assert verdicts[1:] != ["good"], key
        # Another number, or a guard without one of its parts, makes another sound model.
        is_number = isinstance(original, float) and isinstance(value, int)
        is_dropped = isinstance(original, dict) and value is None
        if not (result.exit_code or is_number or is_dropped):
            assert verdicts == ["good", "defective"], key


def test_info_says_what_the_model_is(joint_model):
    text = command("info", joint_model).stdout
    assert "200×50" in text and "480 synthetic photos" in text and "Holdout" in text
    facts = json.loads(command("info", joint_model, "--format", "json").stdout)
    assert (
        facts["certificate"]["gap"] <= 1e-6
        and facts["model_sha256"] == qcsvm.load(joint_model).sha256
    )
