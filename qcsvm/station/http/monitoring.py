"""What a station tells other programs: its health, Prometheus metrics and OpenAPI description."""

from importlib.resources import files
from typing import Any

import yaml
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    generate_latest,
)

from qcsvm.core.verdicts import ReasonCode, Verdict
from qcsvm.station.jobs import LoggedVerdict
from qcsvm.station.recipes import Recipes
from qcsvm.station.station import Station, StationStatus
from qcsvm.version import __version__

_LATENCY_BUCKETS_SECONDS = 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10


def verdicts_of(station: Station) -> list[str]:
    """Return every verdict that the station's models can give, including a classifier's classes."""
    models = [recipe.stored.model for recipe in station.recipes.loaded.values()]
    classes = [name for model in models for name in model.targets.classes or ()]
    return list(dict.fromkeys([*classes, Verdict.REVIEW, Verdict.ERROR]))


def health_of(station: Station) -> dict[str, Any]:
    """Return the JSON body of /health: the station's status, models and warnings."""
    recipes = {
        name: {
            "number": recipe.number,
            "product": recipe.stored.model.name or None,
            "model_sha256": recipe.stored.sha256,
            "threshold": recipe.stored.model.decision.threshold,
            "views": recipe.stored.model.views,
            "drift": station.drift.warnings_of(recipe),
        }
        for name, recipe in station.recipes.loaded.items()
    }
    only = {} if station.recipes.is_folder else next(iter(recipes.values()))
    return {
        "status": station.status,
        "version": __version__,
        **{key: only.get(key) for key in ("model_sha256", "threshold", "views")},
        "recipes": recipes,
        "model_refused": bool(station.recipes.refusals),
        "drift": station.drift.warnings,
        "warnings": [*station.recipes.refusals.values(), *station.warnings.values()],
        "last_number": station.logbook.last.number,
    }


class Metrics:
    """The Prometheus metrics of a station, which are updated with each verdict."""

    def __init__(self, station: Station) -> None:
        self._station = station
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._verdicts = Counter(
            "qcsvm_verdicts", "Verdicts given.", ["verdict"], registry=registry
        )
        self._by_recipe = Counter(
            "qcsvm_recipe_verdicts", "Verdicts by recipe.", ["recipe", "verdict"], registry=registry
        )
        self._late = Counter("qcsvm_late_verdicts", "Late verdicts.", ["cause"], registry=registry)
        self.refusals = Counter(
            "qcsvm_refusals", "Requests refused.", ["status"], registry=registry
        )
        self.seconds = Histogram(
            "qcsvm_request_seconds",
            "From request to verdict.",
            buckets=_LATENCY_BUCKETS_SECONDS,
            registry=registry,
        )
        self.under_way = Gauge("qcsvm_requests_under_way", "Held to --queue.", registry=registry)
        self._models = Info("qcsvm_model", "The models in use.", ["recipe"], registry=registry)
        for name, meaning, holds in (
            ("ready", "the station is ready", lambda: station.status == StationStatus.OK),
            ("drift", "a warning of drift holds", lambda: bool(station.drift.warnings)),
            ("model_refused", "a model's file is refused", lambda: bool(station.recipes.refusals)),
        ):
            Gauge(f"qcsvm_{name}", f"1 while {meaning}.", registry=registry).set_function(holds)
        # The counters start at 0, because Prometheus misses the first event of a new series.
        for verdict in verdicts_of(station):
            self._verdicts.labels(verdict)
        station.listeners.append(self._count)

    def _count(self, result: LoggedVerdict) -> None:
        line = result.line
        self._verdicts.labels(line["verdict"]).inc()
        # Unknown recipes are left out, since each mistyped name would begin a new series.
        if line["model_sha256"]:
            self._by_recipe.labels(line["recipe"], line["verdict"]).inc()
        if line["late"]:
            self._late.labels(line["late_cause"]).inc()

    def text(self) -> bytes:
        """Return the current metrics in Prometheus's text format."""
        self._models.clear()
        for name, recipe in self._station.recipes.loaded.items():
            self._models.labels(name).info({"sha256": recipe.stored.sha256})
        return generate_latest(self._registry)


def description(recipes: Recipes, needs_token: bool) -> dict[str, Any]:
    """Return the OpenAPI document of the HTTP interface, with a form field for each camera view."""
    document: dict[str, Any] = yaml.safe_load((files(__package__) / "openapi.yaml").read_bytes())
    document["info"]["version"] = __version__
    schemas = document["components"]["schemas"]
    views = [recipe.stored.model.views or ("photo",) for recipe in recipes.loaded.values()]
    fields = list(dict.fromkeys(view for model_views in views for view in model_views))
    schemas["Form"]["properties"] |= {
        name: {"type": "string", "format": "binary"} for name in fields
    }
    schemas["Form"]["required"] = [
        name for name in fields if all(name in model_views for model_views in views)
    ]
    schemas["Photo"]["properties"]["reason_code"]["enum"] = list(ReasonCode)
    if needs_token:
        document["security"] = [{"token": []}]
    return document
