"""One plain page: the latest verdicts with their maps, the counts and any drift."""

import io
from collections import deque
from datetime import datetime
from functools import lru_cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from qcsvm.data.images import PhotoError
from qcsvm.deploy.station.adapters.http.service import Recent, Service
from qcsvm.deploy.station.log.lines import photos_of
from qcsvm.evaluation.metrics.wording import percent
from qcsvm.model.inspector import decoding_of
from qcsvm.training.report.maps import overlay, shown

_LONGEST_SIDE = 640
_PICTURES_HELD = 64


class StatusPage:
    def __init__(self, service: Service) -> None:
        self._service = service
        # The report's folder holds the style sheet.
        loaders = [
            PackageLoader("qcsvm.deploy.station.adapters.http"),
            PackageLoader("qcsvm.training.report"),
        ]
        environment = Environment(
            loader=ChoiceLoader(loaders), autoescape=True, undefined=StrictUndefined
        )
        environment.filters |= {
            "percent": percent,
            "count": "{:,}".format,
            "photos": photos_of,
            "clock": lambda time: f"{datetime.fromisoformat(time).astimezone():%H:%M:%S}",
        }
        self._template = environment.get_template("status.html")
        # On a fast line, a verdict is no longer recent when the browser asks for its picture.
        self._shown: deque[list[Recent]] = deque(maxlen=2)
        self.picture = lru_cache(_PICTURES_HELD)(self._picture)

    def html(self) -> str:
        self._shown.append(recent := self._service.recent())
        return self._template.render(
            health=self._service.health(),
            counts=dict(self._service.counts),
            started=f"{self._service.started:%Y-%m-%d %H:%M}",
            now=f"{datetime.now():%H:%M:%S}",
            lines=[each.line for each in recent],
        )

    def _picture(self, line_hash: str, place: int) -> bytes | None:
        """Drawn only when someone looks, so that no verdict waits for it."""
        outcomes = {x.line["hash"]: x.outcome for page in list(self._shown) for x in page}
        outcome = outcomes.get(line_hash)
        if outcome is None or place >= len(outcome.shots):
            return None
        shot, whole = outcome.shots[place], {"size": None, "colour": True}
        try:
            photo = (
                decoding_of(outcome.stored, shot.view)
                .model_copy(update=whole)
                .read(shot.content or b"")
            )
        except PhotoError:
            return None
        defect_map, threshold = shot.detail.inspection.map, outcome.stored.model.decision.threshold
        if defect_map is None:
            image = shown(photo.pixels, _LONGEST_SIDE)
        else:
            image = overlay(photo.pixels, defect_map, threshold, _LONGEST_SIDE)
        image.save(content := io.BytesIO(), "JPEG", quality=88)
        return content.getvalue()
