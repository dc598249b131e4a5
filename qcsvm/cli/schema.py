import json

import click


@click.command()
def schema() -> None:
    """Print the JSON Schema of a config, for editors."""
    from qcsvm.training.config.schema import config_schema

    click.echo(json.dumps(config_schema(), indent=2))
