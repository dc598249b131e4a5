"""Parsing the JSON, XML and YAML files of labelling tools, within limits on size and nesting."""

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
    """Turn a parsing error in the `with` block into a message that names the file and its tool."""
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
    """Return a file's text if it contains all the markers, and "" otherwise."""
    text = read_text(Path(path), ANNOTATIONS)
    return text if all(marker in text for marker in markers) else ""


def parsed_json(text: str) -> Any:
    """Parse JSON with pydantic's parser, which limits the depth of nesting, unlike Python's own."""
    return from_json(text)


def parsed_xml(path: str) -> ElementTree.Element:
    """Return the root of an XML file, and refuse one that is too large or too deeply nested."""
    require_within(Path(path), ANNOTATIONS)
    depth = 0
    with open(path, "rb") as file:
        for event, element in ElementTree.iterparse(file, ("start", "end")):  # noqa: B007
            depth += 1 if event == "start" else -1
            if depth > MAX_MARKUP_DEPTH:
                raise ValueError(_TOO_DEEP)
    return element


def parsed_yaml(text: str) -> Any:
    """Parse YAML with every value as a string, so that a class called `no` is not read as False."""
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_MARKUP_DEPTH:
            raise ValueError(_TOO_DEEP)
    return yaml.load(text, yaml.BaseLoader)
