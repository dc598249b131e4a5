"""Making a job of each request to /inspect."""

import asyncio
from concurrent.futures import Executor, Future

from aiohttp import web

from qcsvm.core.errors import listed
from qcsvm.core.verdicts import ReasonCode
from qcsvm.model.inspection import Detail
from qcsvm.model.inspector import view_for
from qcsvm.results.log_lines import LogLine
from qcsvm.station.http.bodies import Limits, Refusal, check_size, submission_of
from qcsvm.station.jobs import Frame, Job, judged, sha256_of
from qcsvm.station.recipes import Recipe, UnknownRecipe
from qcsvm.station.station import CannotLog, Station


class Intake:
    """It reads requests on the event loop, and has the pool judge them."""

    def __init__(self, station: Station, pool: Executor, limits: Limits) -> None:
        self._station, self._pool, self._limits = station, pool, limits
        self.begun = self.under_way = 0
        self._beat: Future[None] | None = None
        self._ticked = station.clock()

    async def tick(self) -> float:
        """The time up to which every request is known. A beat takes a photo's way to a worker."""
        self._station.note_absence(self._ticked)
        if self._beat is None or self._beat.done():
            self._beat = self._pool.submit(self._station.beat)
        self._ticked = self._station.clock()
        return self._ticked

    def check_room(self, request: web.Request) -> None:
        check_size(request.content_length, self._limits)
        if self.under_way >= self._limits.requests:
            raise Refusal(503, f"the --queue of {self._limits.requests} requests is full")

    async def inspect(self, request: web.Request) -> LogLine:
        station = self._station
        station.note_absence(self._ticked)
        # Even a request that is refused shows that the line has gone on to the next part.
        since, place = station.clock(), self.begun + 1
        window, self.begun = station.triggers.delivery_begins(), place
        self.check_room(request)

        def conclude() -> LogLine:
            trigger = submission.trigger or window
            recipe = station.recipe_for(submission.recipe, trigger)
            task = recipe.stored.model.targets.task if isinstance(recipe, Recipe) else "inspection"
            if len(submission.photos) > 1 and task != "inspection":
                raise Refusal(400, "the model is not of inspection, and takes one photo at a time")
            job = Job(
                recipe,
                submission.part or (str(trigger) if trigger else None),
                trigger,
                [_frame(recipe, view, content) for view, content in submission.photos],
                since,
                turn=(since, place),
                noticed=since,
                is_abandoned=lambda: (link := request.transport) is None or link.is_closing(),
                has_successor=lambda: self.begun > place,
            )
            return station.conclude(job)

        self.under_way += 1
        try:
            submission = await submission_of(request, self._limits)
            return await asyncio.wrap_future(self._pool.submit(conclude))
        except CannotLog as error:
            raise Refusal(503, "the verdict could not be logged") from error
        finally:
            self.under_way -= 1


def _frame(recipe: Recipe | UnknownRecipe, view: str, content: bytes) -> Frame:
    if isinstance(recipe, UnknownRecipe):
        return Frame(judged(recipe, view, content), view, content, sha256_of(content))
    # Where there is no choice of view, a form may call its file anything.
    view = view_for(recipe.stored.model, view if recipe.views else "")
    if recipe.views and view not in recipe.views:
        unnamed = "the photo has no view" if content else "the request holds no photo"
        what = f"the model has no view {view}" if view else unnamed
        advice = f"send a form with a file for each of {listed(recipe.views)}"
        detail = Detail.of_failure(f"{what}; {advice}", ReasonCode.UNKNOWN_VIEW)
    elif not content:
        detail = Detail.of_failure("the photo is empty")
    else:
        detail = judged(recipe, view, content)
    return Frame(detail, view, content, sha256_of(content))
