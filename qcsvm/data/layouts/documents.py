"""The JSON, XML and YAML files of labelling tools, read within the limits."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml
from pydantic_core import from_json

from qcsvm.core.errors import QcsvmError
from qcsvm.core.files import read_text, require_within
from qcsvm.core.size_limits import ANNOTATIONS, MAX_MARKUP_DEPTH

_TOO_DEEP = f"it nests deeper than the limit of {MAX_MARKUP_DEPTH} levels"


@contextmanager
def reading(path: Path | str, tool: str) -> Iterator[None]:
    """Names the file whose content is not what the tool writes."""
    try:
        yield
    except (
        *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError),
        *(ElementTree.ParseError, yaml.YAMLError),
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        cause = _TOO_DEEP if cause.startswith("recursion limit") else cause
        raise QcsvmError(f"{path} is not as {tool} writes it: {cause}. Export it again.") from None


def text_with(path: str, *markers: str) -> str:
    """The text of a file that holds all these markers; else nothing."""
    text = read_text(Path(path), ANNOTATIONS)
    return text if all(marker in text for marker in markers) else ""


def parsed_json(text: str) -> Any:
    """Unlike Python's own parser, this one stops at MAX_MARKUP_DEPTH."""
    return from_json(text)


def parsed_xml(path: str) -> ElementTree.Element:
    require_within(Path(path), ANNOTATIONS)
    depth = 0
    with open(path, "rb") as file:
        for event, element in ElementTree.iterparse(file, ("start", "end")):  # noqa: B007
            depth += 1 if event == "start" else -1
            if depth > MAX_MARKUP_DEPTH:
                raise ValueError(_TOO_DEEP)
    return element


def parsed_yaml(text: str) -> Any:
    """Every value as text, or a class called `no` would become False."""
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_MARKUP_DEPTH:
            raise ValueError(_TOO_DEEP)
    return yaml.load(text, yaml.BaseLoader)
