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
@click.option(
    "--latency",
    type=options.Number(min=0, min_open=True),
    metavar="MS",
    help="The most milliseconds that one photo may take on this machine.",
)
def init(
    data: Path,
    out: Path,
    good: tuple[str, ...],
    include: str | None,
    layout: str | None,
    latency: float | None,
) -> None:
    """Look at the data, and write a config that suits it.

    DATA is a folder of photos, a manifest (path,label,...), or a table. The folder may have a
    folder for each label, hold good parts only, or be as a public set or a labelling tool has it.
    """
    from qcsvm.core.errors import ConfigError
    from qcsvm.core.files import printable, write_atomically
    from qcsvm.core.threads import usable_cores
    from qcsvm.data.source import DataSource
    from qcsvm.training.autoconfig.proposal import proposed_config

    source = DataSource(path=data, good=good or None, include=include, layout=layout)
    text, sentences = proposed_config(source, out, latency and latency / 1000, usable_cores())
    content = printable(text).encode()
    if out.exists() and out.read_bytes() != content:
        raise ConfigError(f"{out} exists. Remove it, or choose another --out.")
    write_atomically(out, content)
    click.echo("\n".join([*sentences, f"Wrote {out}. Next: qcsvm run {out}"]), err=True)
