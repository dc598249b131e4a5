"""Parsing YAML into plain lists, dicts and text, with line numbers for error messages.

Every scalar stays the text that was typed, and gets its type from the key that takes it. So `1e-3`
can be a number, while `no` and `010` can be labels.
"""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

import yaml

from qcsvm.core.errors import ConfigError, listed
from qcsvm.core.progress import log
from qcsvm.core.size_limits import MAX_CONFIG_DEPTH, MAX_CONFIG_VALUES

_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
# An empty value of these keys gets a warning, because it would quietly change which parts pass.
_RATE_KEYS = ("max_escape_rate", "max_false_reject_rate", "max_review_rate")


class Text(str):
    """A string from a config that holds, in `where`, the file and line on which it was typed."""

    where = ""

    @classmethod
    def at(cls, value: str, where: str) -> "Text":
        text = cls(value)
        text.where = where
        return text


def error_at(place: object, message: str) -> ConfigError:
    """Return a config error that starts with the file and line of `place`, if that is a `Text`."""
    where = getattr(place, "where", "")
    return ConfigError(f"{where}: {message}" if where else message)


def unknown_name(name: str, what: str, known: Iterable[str]) -> ConfigError:
    """Return the error for an unknown name, which suggests the closest known one or lists all."""
    by_case = {each.casefold(): each for each in known}
    close = get_close_matches(name.casefold(), by_case, 1)
    advice = f"Did you mean '{by_case[close[0]]}'?" if close else "Known are: "
    rest = "" if close else f"{listed(by_case.values(), 30)}."
    return error_at(name, f"'{name[:80]}' is not {what}. {advice}{rest}")


class _Reader(yaml.SafeLoader):
    """A YAML loader that refuses a config with too many values or levels.

    Values are counted while they are parsed, and again as aliases expand, so that a small file
    cannot fill the memory.
    """

    def __init__(self, text: str, source: str, has_lines: bool) -> None:
        super().__init__(text)
        self._source, self._has_lines, self._count = source, has_lines, 0

    def _tally(self) -> None:
        self._count += 1
        if self._count > MAX_CONFIG_VALUES:
            raise ConfigError(
                f"{self._source} holds more than the limit of {MAX_CONFIG_VALUES:,} values, "
                "counting what its aliases expand to."
            )

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._tally()
        return super().compose_node(parent, index)

    def tree(self) -> Any:
        root = self.get_single_node()
        self._count = 0
        return root and self._plain(root, 0)

    def _plain(self, node: yaml.Node, depth: int) -> Any:
        """Convert a YAML node to lists, dicts and `Text`, refusing tags and repeated keys."""
        self._tally()
        if depth > MAX_CONFIG_DEPTH:
            raise RecursionError
        line = f", line {node.start_mark.line + 1}" if self._has_lines else ""
        place = Text.at("", self._source + line)
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            raise error_at(place, f"the tag {node.tag} has no meaning here. Put text in quotes.")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag == _NULL else Text.at(node.value, place.where)
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, depth + 1) for item in node.value]
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, value = self._plain(key_node, depth + 1), self._plain(value_node, depth + 1)
            if key_node.tag == _MERGE and isinstance(value, dict):
                merged |= value
            elif not isinstance(key, str):
                raise error_at(place, "a key must be a name.")
            elif key in own:
                raise error_at(key, f"the key '{key}' is repeated. Keep one of them.")
            else:
                own[key] = value
                if value is None and not value_node.value and key in _RATE_KEYS:
                    log.warning(
                        "%s: %s is empty, so there is no such target. Give it a rate such as 0.01, "
                        "or write null.",
                        *(getattr(key, "where", ""), key),
                    )
        return merged | own


def parse_yaml(text: str, source: str, has_lines: bool = True) -> Any:
    """Return YAML text as lists, dicts and `Text`, or raise a `ConfigError` that names `source`."""
    try:
        return _Reader(text, source, has_lines).tree()
    except RecursionError:
        raise ConfigError(
            f"{source} nests deeper than the limit of {MAX_CONFIG_DEPTH} levels."
        ) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = f"{error.problem} ({error.context})" if error.context else str(error.problem)
        hint = ""
        if "'\\t'" in problem:
            hint = " Indent with spaces, not tabs."
        elif "alias" in problem or "double-quoted" in problem:
            hint = " Put a glob or a path with backslashes in single quotes."
        where = f"{source}, line {line}" if has_lines else source
        raise ConfigError(f"{where}: not valid YAML: {problem}.{hint}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise ConfigError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None
