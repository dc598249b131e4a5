"""A few inputs with their right scores, with which an integrator tests a runtime."""

from collections.abc import Sequence
from pathlib import Path

import imagecodecs

from qcsvm.core.files import csv_bytes, write_atomically
from qcsvm.deploy.export.agreement import Probe
from qcsvm.deploy.export.onnx_model import VERDICT
from qcsvm.deploy.export.plan import Plan

EXPECTED = "expected.csv"


def write_probes(plan: Plan, probes: Sequence[Probe], out: Path) -> Path:
    """Returns their folder. In its table, each input's column names the file that holds it."""
    folder, rows = out.with_name(f"{out.name}.probes"), []
    for number, probe in enumerate(probes, 1):
        files = []
        for place, (view, values) in enumerate(probe.trial.inputs.items(), 1):
            stem = f"probe-{number}-{place}" if len(plan.frames) > 1 else f"probe-{number}"
            if plan.frames[view]:
                files.append(f"{stem}.png")
                content = bytes(imagecodecs.png_encode(values))
            else:
                files.append(f"{stem}.txt")
                content = "".join(f"{value!r}\n" for value in values.tolist()).encode()
            write_atomically(folder / files[-1], content)
        rows.append([*files, probe.score, plan.verdicts.index(probe.verdict), probe.verdict])
    header = [*map(plan.input_name, plan.frames), "score", VERDICT, "meaning"]
    write_atomically(folder / EXPECTED, csv_bytes(header, rows))
    return folder
