"""The commands, one to a file. Each imports what it needs only when it runs."""

import click

from qcsvm.cli import (
    audit,
    chain,
    compare,
    evaluate,
    explain,
    export,
    info,
    init,
    log,
    predict,
    regions,
    review,
    run,
    schema,
    serve,
    sign_off,
    synth,
    threshold,
    watch,
)
from qcsvm.cli.process import Commands, run_as_process
from qcsvm.version import __version__


@click.group(
    "qcsvm",
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    commands=[
        init.init,
        audit.audit,
        regions.regions,
        run.run,
        info.info,
        evaluate.evaluate,
        predict.predict,
        explain.explain,
        watch.watch,
        serve.serve,
        log.check_log,
        review.review,
        compare.compare,
        threshold.threshold,
        sign_off.sign_off,
        export.export,
        chain.chain,
        synth.synth,
        schema.schema,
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
    run_as_process(cli)
