"""Applying `--set KEY=VALUE` to a config before it is checked."""

import json
import re
from pathlib import Path
from typing import Any

from qcsvm.core.errors import ConfigError
from qcsvm.experiment.config.yaml_text import Text, parse_yaml

# The values of these keys are taken as paths from the current folder, and not parsed as YAML.
_PATH_KEYS = (["data", "path"], ["data", "test"], ["validation", "split_file"])


def as_assignment(key: str, value: Any) -> str:
    """Return the `KEY=VALUE` text with which `--set` would give a key this Python value."""
    if key.split(".") in _PATH_KEYS and value is not None:
        return f"{key}={value}"
    plain = json.dumps(
        value, ensure_ascii=False, default=lambda x: getattr(x, "tolist", x.__str__)()
    )
    return f"{key}={plain}"


def apply_override(tree: dict[str, Any], assignment: str) -> None:
    """Change a config's parsed YAML in place, by one `KEY=VALUE` assignment.

    Dots separate the levels of the key. An item of a list is named by its position from 0, or by
    its name, as in `learners.svm.C`.
    """
    key, equals, text = assignment.partition("=")
    where = f"--set {key}"
    parts = [Text.at(part, where) for part in re.findall(r"[^.\[\]\s]+", key)]
    if not (equals and parts):
        raise ConfigError(f"--set takes KEY=VALUE, as in validation.folds=5, not '{assignment}'.")
    if parts in _PATH_KEYS and text not in ("", "null"):
        # What is typed in a shell is relative to that shell's folder.
        value = Text.at(str(Path(text).expanduser().absolute()), where)
    elif parts == ["data", "include"] and text[:1] not in "'\"" and text != "null":
        value = Text.at(text, where)
    else:
        value = parse_yaml(text, where, has_lines=False)
    if not _assign(tree, parts, value):
        raise ConfigError(f"{where}: the config has no such item to change.")


def _assign(node: Any, parts: list[Text], value: Any) -> bool:
    """Set the value at a sequence of keys below a node, and return whether that place exists."""
    first, *rest = parts
    if isinstance(node, dict):
        if not rest:
            node.pop(first, None)
            node[first] = value
            return True
        if node.get(first) is None:
            node[first] = {}
        return _assign(node[first], rest, value)
    if not isinstance(node, list):
        return False
    node[:] = [{item: None} if isinstance(item, str) and rest else item for item in node]
    if not first.isdecimal():
        named = [x for x in node if isinstance(x, list) or (isinstance(x, dict) and first in x)]
        return sum(_assign(item, parts, value) for item in named) > 0
    if int(first) >= len(node):
        return False
    if rest:
        return _assign(node[int(first)], rest, value)
    node[int(first)] = value
    return True
