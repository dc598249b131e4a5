import os
import time
from pathlib import Path

import click

from qcsvm.cli import options
from qcsvm.cli.controllers import LOOPBACK, Destinations, destinations, seconds

_SECONDS_A_BEAT = 0.1


@click.command()
@options.model
@click.option("--host", default=LOOPBACK, help="Any other address needs QCSVM_TOKEN to be set.")
@click.option(
    "--port", default=8000, type=click.IntRange(0, 65_535), metavar="N", help="0 takes a free one."
)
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
@options.jobs
@destinations
def serve(
    model: Path,
    host: str,
    port: int,
    log: Path,
    max_megabytes: float,
    timeout: float,
    queue: int,
    jobs: int,
    destinations: Destinations,
) -> None:
    """Give verdicts over HTTP.

    POST a photo's bytes to /inspect, or a form with a file for each view. Each verdict is logged
    before it is answered. To change the model, replace its file.
    """
    from qcsvm.core.threads import thread_pool
    from qcsvm.deploy.station.adapters.http.access import token_for
    from qcsvm.deploy.station.adapters.http.bodies import Limits
    from qcsvm.deploy.station.adapters.http.current import CurrentModel
    from qcsvm.deploy.station.adapters.http.server import http_server
    from qcsvm.deploy.station.adapters.http.service import Service
    from qcsvm.deploy.station.log.logbook import open_logbook

    token = token_for(host, os.environ)
    limits = Limits(round(1e6 * max_megabytes), timeout, queue)
    current = CurrentModel(model, destinations.check)
    with (
        open_logbook(log) as logbook,
        destinations.recorder(logbook, []) as recorder,
        thread_pool(jobs) as pool,
    ):
        service = Service(current, recorder)
        with http_server(service, pool, (host, port), token, limits) as url, current.following():
            click.echo(f"Serving {model} on {url}; the log is {log}.", err=True)
            while True:
                service.beat()
                time.sleep(_SECONDS_A_BEAT)
