"""Set qcsvm up in .venv, and then run the demo, all tests or the quick ones.

It needs nothing but Python.
"""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DEMO = [
    "synth data/demo --count 1200",
    "run configs/paper.yaml --set data.path=data/demo --set validation.holdout=0.2"
    " --set validation.preprocessing=per_fold --out runs/demo",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["demo", "test", "quick"])
    job = parser.parse_args().job
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("qcsvm needs Python 3.11 or newer.")
    python = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

    def call(*words: str) -> None:
        if status := subprocess.call([python, "-m", *words], cwd=ROOT):
            sys.exit(status)

    if not python.exists():
        venv.create(ROOT / ".venv", with_pip=True)
    print("Installing qcsvm into .venv", file=sys.stderr)
    extras = "[dev,dask,genicam,modbus,mqtt]" if job != "demo" else ""
    call("pip", "install", "--quiet", "--disable-pip-version-check", "--editable", f".{extras}")
    if job == "demo":
        for line in DEMO:
            call("qcsvm", *line.split())
    else:
        tier = ["-m", "not slow"] if job == "quick" else []
        call("pytest", "-q", "-rfEs", "--numprocesses", "2", "--dist", "loadfile", *tier)


if __name__ == "__main__":
    main()
