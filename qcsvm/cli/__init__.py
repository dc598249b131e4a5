"""The command line. Each command imports what it needs only when it runs."""

import os

import click

from qcsvm.cli import assessing, camera, chain, export, inspecting, log, station, training, watch
from qcsvm.cli.process import Commands, run_as_process
from qcsvm.version import __version__


@click.group(
    "qcsvm",
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    commands=[
        training.init,
        training.audit,
        training.regions,
        training.run,
        training.sweep,
        training.reproduce,
        assessing.table,
        assessing.figures,
        inspecting.info,
        assessing.evaluate,
        inspecting.predict,
        inspecting.explain,
        watch.watch,
        station.serve,
        camera.capture,
        log.check_log,
        assessing.review,
        assessing.compare,
        assessing.threshold,
        assessing.sign_off,
        export.export,
        chain.chain,
        training.synth,
        training.schema,
    ],
)
@click.version_option(__version__, message="qcsvm %(version)s")
def cli() -> None:
    """Tell good parts from defective ones in photos.

    \b
      qcsvm init photos/ -o experiment.yaml
      qcsvm run experiment.yaml --out runs/first
      qcsvm predict runs/first/model.qcsvm todays-parts/

    Exit status: 0 done; 1 the work failed or an input was unreadable; 2 a wrong call or config.
    """


def main() -> None:
    # Photos are spread over threads already. A program that imports qcsvm keeps its own setting.
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    run_as_process(cli)
