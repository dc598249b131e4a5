"""The operator's status page, which shows the newest verdict, earlier ones and any warnings."""

import io
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from qcsvm.core.text import percent
from qcsvm.core.verdicts import Verdict
from qcsvm.data.images import PhotoError
from qcsvm.model.inspector import decoding_of
from qcsvm.pages.pictures import overlay, shown
from qcsvm.results.log_lines import LogLine, photos_of
from qcsvm.station.http.monitoring import health_of, verdicts_of
from qcsvm.station.jobs import Job, LoggedVerdict
from qcsvm.station.recipes import Recipe
from qcsvm.station.station import Station

_LONGEST_SIDE_PIXELS = 900
_CACHED_PICTURES = 32
# The page lists this many recent verdicts, and shows the photos of this many failed parts.
_MOST_LISTED, _MOST_FAILED = 8, 4


@dataclass(frozen=True)
class _Card:
    """One verdict or refused request on the status page. It has pictures only if `job` is set."""

    line: LogLine
    job: Job | None = None

    @property
    def word(self) -> str:
        """Return the word to display: the verdict, or "late" for a `good` that came late.

        A late `good` may not belong to the part that the operator is looking at.
        """
        is_late = self.line["verdict"] == Verdict.GOOD and self.line["late"]
        return "late" if is_late else str(self.line["verdict"])

    @property
    def pictures(self) -> Sequence[tuple[str, LogLine]]:
        """Return the URL and the logged fields of each of the part's photos that was readable."""
        photos = enumerate(photos_of(self.line) if self.job else ())
        return [
            (f"pictures/{self.line['hash']}/{place}.jpg", photo)
            for place, photo in photos
            if photo["pixels_hash"]
        ]


class StatusPage:
    """Collects a station's latest verdicts, and renders them as the operator's web page."""

    def __init__(self, station: Station) -> None:
        self._station, self._started = station, datetime.now()
        environment = Environment(
            loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
        )
        environment.filters |= {
            "percent": percent,
            "count": "{:,}".format,
            "clock": lambda time: f"{datetime.fromisoformat(time).astimezone():%H:%M:%S}",
            "minutes_ago": _minutes_ago,
        }
        self._page, self._board = map(environment.get_template, ("status.html", "board.html"))
        self._newest: _Card | None = None
        self._refused_at = -math.inf
        self._listed: deque[_Card] = deque(maxlen=_MOST_LISTED)
        self._failed: deque[_Card] = deque(maxlen=_MOST_FAILED)
        # On a fast line, a verdict is no longer the newest when the browser asks for its picture.
        self._shown: deque[list[_Card]] = deque(maxlen=3)
        self.picture = lru_cache(_CACHED_PICTURES)(self._picture)
        station.listeners.append(self._add_result)

    def _add_result(self, result: LoggedVerdict) -> None:
        card = _Card(result.line, result.job)
        if result.is_newest and result.job.noticed >= self._refused_at:
            self._newest = card
        self._listed.appendleft(_Card(result.line))
        if card.line["verdict"] != Verdict.GOOD and card.pictures:
            self._failed.appendleft(card)

    def add_refusal(self, reason: str) -> None:
        """Show a refused request as the newest result on the page, as an error.

        Otherwise the previous part's verdict would be on top, and could be taken for this part's.
        """
        self._refused_at = self._station.clock()
        line = {"time": datetime.now(UTC).isoformat(), "verdict": Verdict.ERROR, "late": False}
        self._newest = card = _Card(line | {"reason": f"refused: {reason}"})
        self._listed.appendleft(card)

    def html(self) -> str:
        return self._page.render(board=self.board())

    def board(self) -> str:
        """Render the HTML of the page's live section, with the verdicts, counts and warnings."""
        newest, failed = self._newest, list(self._failed)
        self._shown.append([newest, *failed] if newest else failed)
        return self._board.render(
            health=health_of(self._station),
            counts=dict.fromkeys(verdicts_of(self._station), 0) | self._station.counts,
            started=f"{self._started:%Y-%m-%d %H:%M}",
            newest=newest,
            listed=list(self._listed),
            failed=failed,
        )

    def _picture(self, line_hash: str, photo_index: int) -> bytes | None:
        """Return a displayed part's photo as a JPEG with its defect map, or None if it is gone.

        Pictures are drawn only when a browser asks for them, so no verdict waits for one.
        """
        jobs = {card.line.get("hash"): card.job for cards in list(self._shown) for card in cards}
        job = jobs.get(line_hash)
        if job is None or photo_index >= len(job.frames) or not isinstance(job.recipe, Recipe):
            return None
        frame, stored = job.frames[photo_index], job.recipe.stored
        decoding = decoding_of(stored, frame.view).model_copy(update={"size": None, "colour": True})
        try:
            pixels = decoding.read(frame.content or b"").pixels
        except PhotoError:
            return None
        if (defect_map := frame.detail.inspection.map) is None:
            image = shown(pixels, _LONGEST_SIDE_PIXELS)
        else:
            image = overlay(
                pixels, defect_map, stored.model.decision.threshold, _LONGEST_SIDE_PIXELS
            )
        image.save(content := io.BytesIO(), "JPEG", quality=88)
        return content.getvalue()


def _minutes_ago(time: str) -> int:
    return int((datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds() // 60)
