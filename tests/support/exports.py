"""Exporting a model and running the export."""

import json
import runpy

import onnx
import onnxruntime
import pytest

from support.common import ROOT, command

RUNTIMES = runpy.run_path(str(ROOT / "scripts/runtimes.py"))


def session_of(model):
    """On one thread, since idle ones spin and would slow the tests beside this one."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


class Exported:
    def __init__(self, model, precision, *words):
        self.path = model.with_name(f"{precision}.onnx")
        self.said = command("export", model, "-o", self.path, "--precision", precision, *words)
        assert " 0 verdicts flipped" in self.said.stdout
        onnx.checker.check_model(self.path, full_check=True)
        self.session = session_of(self.path)
        self.metadata = self.session.get_modelmeta().custom_metadata_map

    def __call__(self, **inputs):
        names = [output.name for output in self.session.get_outputs()]
        found = dict(zip(names, self.session.run(None, inputs), strict=True))
        verdicts = json.loads(self.metadata["verdicts"])
        return found | {"verdict": [verdicts[number] for number in found["verdict_code"]]}

    def require(self, expected, tolerance, share=1e-5, **inputs):
        found = self(**inputs)
        assert found["score"] == pytest.approx([x.score for x in expected], share, tolerance)
        assert found["verdict"] == [each.verdict for each in expected]
        return found
