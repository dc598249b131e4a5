"""The settings of a grid, and the tasks that fit them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from qcsvm.core.errors import ConfigError
from qcsvm.core.limits import MAX_SETTINGS
from qcsvm.features.pipeline import Pipeline
from qcsvm.learners.base import Learner
from qcsvm.training.search.features import Features
from qcsvm.training.search.folds import REFIT

_PROBE_CAPACITY = 256


@dataclass(frozen=True)
class Setting:
    """One point of the grid."""

    features: int  # a position in the search's list of them
    pipeline: Pipeline
    learner: Learner

    def parameters(self) -> dict[str, Any]:
        return {
            "learner": self.learner.name,
            **self.learner.parameters(),
            "features": self.pipeline.name,
            **self.pipeline.parameters(),
        }


@dataclass(frozen=True)
class Task:
    """Settings of one family, which a learner fits on one fold along shared paths."""

    features: int
    fold: int
    positions: tuple[int, ...]  # in the list of settings
    learners: tuple[Learner, ...]


def grid_settings(all_features: Sequence[Features], learners: Sequence[Learner]) -> list[Setting]:
    """Every learner on every pipeline that suits it, with each `auto` replaced by its values."""
    settings: dict[str, Setting] = {}
    for place, features in enumerate(all_features):
        probe = cache(partial(features.fold, REFIT, None, _PROBE_CAPACITY))
        suited = [learner for learner in learners if learner.suits(features.pipeline)]
        # Where the first setting is kept, it should be one that learns from the defects too.
        for learner in sorted(suited, key=lambda learner: not learner.uses_defects):
            for resolved in learner.resolved(probe):
                setting = Setting(place, features.pipeline, resolved)
                settings.setdefault(repr(setting.parameters()), setting)
            if len(settings) > MAX_SETTINGS:
                raise ConfigError(
                    f"With each `auto` filled in, the grid is above the limit of "
                    f"{MAX_SETTINGS:,} settings. Shorten its lists."
                )
    return list(settings.values())


def plan_tasks(
    settings: Sequence[Setting], missing: Sequence[tuple[int, int]], workers: Sequence[int]
) -> list[Task]:
    """Tasks for the (setting, fold) pairs, in waves of as many folds as there are workers.

    So no worker waits for another's distances, and only a wave's matrices are held at a time.
    """
    family_numbers: dict[str, int] = {}
    families = [
        family_numbers.setdefault(repr((each.learner.name, each.learner.family())), place)
        for place, each in enumerate(settings)
    ]
    members = defaultdict(list)
    for position, fold in missing:
        features = settings[position].features
        members[features, fold // workers[features], families[position], fold].append(position)
    tasks = []
    for (features, _, _, fold), positions in sorted(members.items()):
        positions.sort(key=lambda position: settings[position].learner.place())
        learners = tuple(settings[position].learner for position in positions)
        tasks.append(Task(features, fold, tuple(positions), learners))
    return tasks
