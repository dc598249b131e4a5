import os
import time
from pathlib import Path

import click

from qcsvm.cli import options
from qcsvm.cli.station import PORT, StationOptions, host, models, seconds, station_options

_SECONDS_A_TICK = 0.05


@click.command()
@models
@host
@click.option("--port", default=8000, type=PORT, metavar="N", help="0 takes a free one.")
@click.option("--log", type=options.FILE, default="serve.jsonl", help="The append-only log.")
@click.option(
    "--max-megabytes",
    default=64.0,
    type=options.Number(0.001, 1000),
    metavar="SIZE",
    help="The largest body of a request.",
)
@seconds("--timeout", 10.0, "How long a body may take to arrive.", least=0.01)
@click.option(
    "--queue", default=32, type=options.COUNT, metavar="N", help="The most requests under way."
)
@station_options
def serve(
    model: Path,
    host: str,
    port: int,
    log: Path,
    max_megabytes: float,
    timeout: float,
    queue: int,
    setup: StationOptions,
) -> None:
    """Give verdicts over HTTP.

    POST a photo's bytes to /inspect, or a form with a file for each view. Each verdict is logged
    before it is answered. To change the model, replace its file. If MODEL is a folder, each
    NAME.qcsvm in it is a recipe: POST to /inspect?recipe=NAME.
    """
    from qcsvm.core.threads import thread_pool
    from qcsvm.deploy.station.adapters.http.access import token_for
    from qcsvm.deploy.station.adapters.http.bodies import Limits
    from qcsvm.deploy.station.adapters.http.intake import Intake
    from qcsvm.deploy.station.adapters.http.server import http_server

    token = token_for(host, os.environ)
    with setup.opened(model, log) as station, thread_pool(setup.jobs) as pool:
        intake = Intake(station, pool, Limits(round(1e6 * max_megabytes), timeout, queue))
        with http_server(station, intake, (host, port), token) as server:
            pool.submit(station.beat).result()
            click.echo(f"Serving {model} on {server.url}; the log is {log}.", err=True)
            while True:
                server.tick()
                time.sleep(_SECONDS_A_TICK)
