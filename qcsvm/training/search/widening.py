"""Trying further values where the best setting lies on the grid's edge."""

from collections.abc import Callable
from dataclasses import replace

from qcsvm.core.progress import log
from qcsvm.training.search.plan import Setting
from qcsvm.training.search.selection import CrossValidationResult, Edge, choose, edges_of

# Their values are positive, and spaced by factors.
_KEYS = ("C", "sigma", "lambda")
_MOST_STEPS = 3


def widened(
    results: list[CrossValidationResult], run: Callable[..., list[CrossValidationResult]]
) -> list[CrossValidationResult]:
    """The results, and those of further settings, which `run` takes as `settings`."""
    for _ in range(_MOST_STEPS):
        chosen = choose(results)
        edges = [
            edge
            for edge in edges_of(chosen, results)
            if edge.key in _KEYS and min(edge.value, edge.inner) > 0
        ]
        known, further = {repr(result.setting.parameters()) for result in results}, []
        line = [result.setting for result in results if _are_alike(result.setting, chosen.setting)]
        for edge in edges:
            beyond = [_beyond(x, edge) for x in line if x.parameters().get(edge.key) == edge.value]
            line += beyond
            further += [each for each in beyond if repr(each.parameters()) not in known]
        if not further:
            break
        log.info("Widening the grid, since %s.", " and ".join(map(str, edges)))
        results = results + run(settings=further)
    return results


def _are_alike(one: Setting, other: Setting) -> bool:
    return (one.features, one.learner.name) == (other.features, other.learner.name)


def _beyond(setting: Setting, edge: Edge) -> Setting:
    learner = setting.learner
    value = {edge.key: float(f"{edge.value**2 / edge.inner:.2g}")}
    return replace(
        setting, learner=learner.model_validate(learner.model_dump(by_alias=True) | value)
    )
