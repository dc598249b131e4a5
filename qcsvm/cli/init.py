from pathlib import Path

import click

from qcsvm.cli import options


@click.command()
@click.argument("data", type=options.EXISTING)
@click.option(
    "-o", "--out", type=options.FILE, default="experiment.yaml", help="The config to write."
)
@options.good
@options.include
@click.option("--layout", metavar="NAME", help="How the folder gives its labels, if it is unclear.")
def init(
    data: Path, out: Path, good: tuple[str, ...], include: str | None, layout: str | None
) -> None:
    """Look at the data, and write a config that suits it.

    DATA is a folder with a folder for each label, a manifest (path,label[,group]), or a table.
    """
    from qcsvm.base.errors import ConfigError
    from qcsvm.base.files import printable, write_atomically
    from qcsvm.proposal.proposal import proposed_config

    text, found = proposed_config(data, out.parent, good, include, layout)
    content = printable(text).encode()
    if out.exists() and out.read_bytes() != content:
        raise ConfigError(f"{out} exists. Remove it, or choose another --out.")
    write_atomically(out, content)
    click.echo(f"{found}\nWrote {out}. Next: qcsvm run {out}", err=True)
