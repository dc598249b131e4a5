import json
from pathlib import Path

import click

from qcsvm.cli import options


@click.command()
@options.model
@options.formats("text", "json")
def info(model: Path, output_format: str) -> None:
    """Say what a model is, and what it was trained on."""
    from qcsvm.model.file import read_model, refusing_damage
    from qcsvm.training.report.facts import fact_lines, facts_of

    stored = read_model(model, to_predict=False)
    with refusing_damage(model):
        facts = facts_of(stored)
        text = "\n".join(fact_lines(facts))
    click.echo(text if output_format == "text" else json.dumps(facts, indent=2))
