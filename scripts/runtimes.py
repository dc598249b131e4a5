"""Run exported models on their probes, in each ONNX runtime that is installed.

    python scripts/runtimes.py model.onnx ...

It needs numpy and imagecodecs but not qcsvm, so it runs beside any version of a runtime.
The exit status is 1 if a runtime fails, or is off by more than the tolerance.
"""

import csv
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import imagecodecs
import numpy as np

TOLERANCE = 1e-3


def in_onnxruntime(onnxruntime, path):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    dtype = np.float64 if "double" in session.get_inputs()[0].type else np.float32

    def run(inputs):
        typed = {name: x.astype(dtype) if name == "features" else x for name, x in inputs.items()}
        return session.run(["score", "verdict_code"], typed)

    return run


def in_openvino(openvino, path):
    model = openvino.Core().compile_model(path, "CPU")
    return lambda inputs: model(inputs).to_tuple()[:2]


def in_opencv(cv2, path):
    network = cv2.dnn.readNetFromONNX(path)

    def run(inputs):
        for name, values in inputs.items():
            typed = values.astype(np.float32) if name == "features" else values
            # Or the last axis of a colour frame would be taken for OpenCV's own channels.
            network.setInput(cv2.Mat(typed, wrap_channels=False), name)
        return network.forward(["score", "verdict_code"])

    return run


RUNTIMES = {"onnxruntime": in_onnxruntime, "openvino": in_openvino, "cv2": in_opencv}


def probes_of(path):
    """Each probe's inputs by name, its score, and its verdict."""
    folder = Path(f"{path}.probes")
    with (folder / "expected.csv").open(encoding="utf-8", newline="") as table:
        for row in csv.DictReader(table):
            score, verdict, _ = (row.pop(key) for key in ("score", "verdict_code", "meaning"))
            read = np.loadtxt if "features" in row else imagecodecs.imread
            inputs = {name: np.atleast_1d(read(folder / file))[None] for name, file in row.items()}
            yield inputs, float(score), int(verdict)


def tried(run, path):
    """The number of probes, the largest error of a score, and the number of wrong verdicts."""
    errors, wrong = [], 0
    for inputs, score, verdict in probes_of(path):
        found_score, found_verdict = (x.item() for x in run(inputs))
        errors.append(abs(found_score - score) / max(abs(score), 1))
        wrong += found_verdict != verdict
    return len(errors), np.max(errors), wrong


def main(paths):
    modules = {name: import_module(name) for name in RUNTIMES if find_spec(name)}
    if not (paths and modules):
        sys.exit(f"Name an ONNX file, and install one of {', '.join(RUNTIMES)}.")
    is_right = True
    for name, module in modules.items():
        for path in paths:
            title = f"{name} {module.__version__.partition('-')[0]}, {path}"
            try:
                count, error, wrong = tried(RUNTIMES[name](module, path), path)
            # Each runtime refuses a graph with exceptions of its own.
            except Exception as failure:
                print(f"{title}: failed: {' '.join(str(failure).split())[:300]}")
                is_right = False
                continue
            print(f"{title}: {count} probes, largest error {error:.1e}, {wrong} wrong verdicts")
            is_right &= bool(error <= TOLERANCE and not wrong)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
