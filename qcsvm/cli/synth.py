from pathlib import Path

import click

from qcsvm.cli import options


@click.command()
@click.argument("folder", metavar="DIR", type=options.FOLDER)
@click.option("--count", type=options.COUNT, default=4740, metavar="N", help="Photos to draw.")
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, metavar="S", help="Decides the photos."
)
@click.option("--by-kind", is_flag=True, help="Give each kind of defect a folder of its own.")
def synth(folder: Path, count: int, seed: int, by_kind: bool) -> None:
    """Draw synthetic brazed joints into good/ and defective/."""
    from qcsvm.core.threads import usable_cores
    from qcsvm.data.synthesis import write_joints

    write_joints(folder, count, seed, by_kind, usable_cores())
    click.echo(f"{folder} holds {count:,} synthetic joints.", err=True)
