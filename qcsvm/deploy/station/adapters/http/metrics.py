"""The figures that Prometheus collects."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

_BUCKETS = 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10


class Metrics:
    def __init__(self, verdicts: Iterable[str]) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.verdicts = Counter("qcsvm_verdicts", "Verdicts given.", ["verdict"], registry=own)
        self.refusals = Counter("qcsvm_refusals", "Requests refused.", ["status"], registry=own)
        self.seconds = Histogram(
            "qcsvm_request_seconds",
            "From a request to its verdict.",
            buckets=_BUCKETS,
            registry=own,
        )
        self.under_way = Gauge("qcsvm_requests_under_way", "Held to --queue.", registry=own)
        self.drift = Gauge("qcsvm_drift", "1 while a warning of drift holds.", registry=own)
        self.ready = Gauge("qcsvm_ready", "0 while the log cannot be written.", registry=own)
        self.model_refused = Gauge(
            "qcsvm_model_refused", "1 while the model's file is not the one in use.", registry=own
        )
        self.model = Info("qcsvm_model", "The model in use.", registry=own)
        # A series that starts at its first event has no rate.
        for verdict in verdicts:
            self.verdicts.labels(verdict)
