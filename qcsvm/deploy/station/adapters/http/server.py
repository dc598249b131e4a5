"""The routes, and the server that listens for them."""

import asyncio
import logging
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from qcsvm.core.errors import QcsvmError
from qcsvm.deploy.station.adapters.event_loop import background_loop
from qcsvm.deploy.station.adapters.http.access import admit
from qcsvm.deploy.station.adapters.http.bodies import Limits, Refusal, check_size, submission_of
from qcsvm.deploy.station.adapters.http.openapi import description
from qcsvm.deploy.station.adapters.http.page import StatusPage
from qcsvm.deploy.station.adapters.http.service import Service
from qcsvm.model.decision import ERROR

# A connection that is idle for this long is closed, as is one whose headers take as long.
_IDLE_SECONDS = 75
# A signal leaves a second to tidy up.
_SECONDS_TO_FINISH = 0.2
_HEADERS_OF_REFUSALS = {
    401: {"WWW-Authenticate": 'Basic realm="qcsvm: any name, and the token as password"'},
    503: {"Retry-After": "1"},
}
_PAGE_POLICY = "default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'"


class _Routes:
    def __init__(self, service: Service, pool: Executor, token: str | None, limits: Limits) -> None:
        self._service, self._pool, self._token, self._limits = service, pool, token, limits
        self._page = StatusPage(service)
        # One thread draws for all viewers, so that they cannot crowd out the verdicts.
        self._drawing = ThreadPoolExecutor(1)
        self._under_way = 0
        service.metrics.under_way.set_function(lambda: self._under_way)

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self._refusing])
        application.add_routes(
            [
                web.post("/inspect", self._inspect, expect_handler=self._before_the_body),
                web.get("/health", self._health),
                web.get("/metrics", self._metrics),
                web.get("/openapi.json", self._description),
                web.get("/", self._status),
                web.get(r"/pictures/{hash:[0-9a-f]{64}}/{place:[0-9]{1,3}}.jpg", self._picture),
            ]
        )
        return application

    @web.middleware
    async def _refusing(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            admit(request, self._token)
            return await handler(request)
        except Refusal as refusal:
            return self._answer_to(refusal)
        except web.HTTPClientError as error:
            advice = "POST a photo to /inspect, or see /openapi.json"
            answer = self._answer_to(Refusal(error.status, f"{error.reason.lower()}; {advice}"))
            answer.headers.extend({x: y for x, y in error.headers.items() if x == "Allow"})
            return answer

    def _answer_to(self, refusal: Refusal) -> web.Response:
        """With a verdict, for a client that reads nothing else."""
        self._service.metrics.refusals.labels(refusal.status).inc()
        answer = web.json_response(
            {"score": None, "verdict": ERROR, "reason": refusal.reason},
            status=refusal.status,
            headers=_HEADERS_OF_REFUSALS.get(refusal.status),
        )
        answer.force_close()
        return answer

    def _check_room(self, request: web.Request) -> None:
        check_size(request.content_length, self._limits)
        if self._under_way >= self._limits.requests:
            raise Refusal(503, f"the --queue of {self._limits.requests} requests is full")

    async def _before_the_body(self, request: web.Request) -> web.Response | None:
        """A client that asks first is spared sending what would be refused."""
        try:
            admit(request, self._token)
            self._check_room(request)
        except Refusal as refusal:
            return self._answer_to(refusal)
        if request.transport and request.version >= (1, 1):
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        return None

    async def _inspect(self, request: web.Request) -> web.Response:
        started = time.perf_counter()
        self._check_room(request)
        self._under_way += 1
        try:
            submission = await submission_of(request, self._limits)
            line = await asyncio.wrap_future(self._pool.submit(self._service.inspect, submission))
        finally:
            self._under_way -= 1
        self._service.metrics.seconds.observe(time.perf_counter() - started)
        return web.json_response(line)

    async def _health(self, _: web.Request) -> web.Response:
        status = 200 if self._service.is_ready else 503
        return web.json_response(self._service.health(), status=status)

    async def _metrics(self, _: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=self._service.metrics_text(), headers=headers)

    async def _description(self, _: web.Request) -> web.Response:
        views = self._service.current.stored.model.views
        return web.json_response(description(views, needs_token=self._token is not None))

    async def _status(self, _: web.Request) -> web.Response:
        headers = {"Content-Security-Policy": _PAGE_POLICY, "Cache-Control": "no-store"}
        return web.Response(text=self._page.html(), content_type="text/html", headers=headers)

    async def _picture(self, request: web.Request) -> web.Response:
        which = request.match_info["hash"], int(request.match_info["place"])
        picture = await asyncio.wrap_future(self._drawing.submit(self._page.picture, *which))
        if picture is None:
            return web.Response(status=404)
        headers = {"Cache-Control": "private, max-age=600"}
        return web.Response(body=picture, content_type="image/jpeg", headers=headers)


@contextmanager
def http_server(
    service: Service, pool: Executor, address: tuple[str, int], token: str | None, limits: Limits
) -> Iterator[str]:
    """Yields the server's URL."""
    runner = web.AppRunner(
        _Routes(service, pool, token, limits).application(),
        access_log=None,
        auto_decompress=False,
        keepalive_timeout=_IDLE_SECONDS,
        shutdown_timeout=_SECONDS_TO_FINISH,
    )
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)

    async def start() -> None:
        await runner.setup()
        await web.TCPSite(runner, *address).start()

    with background_loop() as loop:
        try:
            loop.run(start())
        except (OSError, UnicodeError) as error:
            raise QcsvmError(
                f"Cannot listen on {address[0]}:{address[1]}: {error}. "
                "Choose another --host or --port."
            ) from error
        host, port = runner.addresses[0][:2]
        try:
            yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        finally:
            loop.run(runner.cleanup())


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp would print a traceback for each request that is not HTTP, besides answering 400."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
