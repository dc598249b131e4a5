from pathlib import Path

import click

from qcsvm.cli import options


@click.command()
@options.config
@click.option("-o", "--out", type=options.FILE, default="regions.html", help="The page to write.")
@options.overrides
@options.jobs
def regions(config: Path, out: Path, overrides: tuple[str, ...], jobs: int) -> None:
    """Write a page for drawing regions and ignored areas on a good part.

    The page needs no network. It gives the `views` section to put in the config.
    """
    from qcsvm.training.config.config import read_config
    from qcsvm.training.region_editor.page import write_editor
    from qcsvm.training.report.pages import require_page_name

    require_page_name(out)
    write_editor(read_config(config, overrides), config, out, jobs)
    click.echo(f"Open {out}, draw, and copy its lines into {config}.", err=True)
