"""The config that `init` writes."""

import os
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from qcsvm.core.errors import ConfigError, listed
from qcsvm.data.layouts import recognise
from qcsvm.data.source import DataSource
from qcsvm.training.autoconfig.photos import photo_draft
from qcsvm.training.autoconfig.table import table_draft
from qcsvm.training.config.config import MAX_NAME_LENGTH


def proposed_config(
    source: DataSource, out: Path, latency: float | None, jobs: int
) -> tuple[str, list[str]]:
    """The text of the config `out`, and what to tell the user. `latency` is in seconds."""
    if recognised := recognise(source):
        draft = photo_draft(*recognised, latency, jobs)
    elif latency or source.layout:
        raise ConfigError(f"--latency and --layout are for photos, but {source.path} is a table.")
    else:
        draft = table_draft(source.path, source.good or ())
    environment = Environment(
        loader=PackageLoader("qcsvm.training.autoconfig"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["yaml"] = _inline
    text = environment.get_template(draft.template).render(
        draft.values,
        name=_product_name(source.path),
        found=draft.found,
        good=list(draft.good),
        path=_relative(source.path, out.parent),
        split_file=f"{out.stem}.split.csv",
    )
    good = f" Good: {listed(draft.good)}." if draft.good else ""
    return text, [draft.found + good, *draft.sentences]


def _inline(value: Any) -> str:
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=10**6)
    return text.strip()[1:-1]


def _product_name(data: Path) -> str:
    name = data.resolve().name if data.is_dir() else data.stem
    return "".join(filter(str.isprintable, name))[:MAX_NAME_LENGTH]


def _relative(data: Path, folder: Path) -> str:
    data, folder = data.resolve(), folder.resolve()
    is_near = any(data.is_relative_to(above) for above in [folder, *folder.parents[:-1]][:2])
    return Path(os.path.relpath(data, folder) if is_near else data).as_posix()
