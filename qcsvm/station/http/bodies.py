"""Reading the photos out of a request, within limits. A file's name in a form is never used."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from qcsvm.station.triggers import LARGEST_TRIGGER, trigger_in

_LONGEST_NAME = 200
_MOST_FIELDS = 100
_BYTES_A_READ = 2**18
# What a request says of its part, in its query or in a text field of its form.
_LABELS = "part", "recipe", "trigger"


@dataclass(frozen=True)
class Limits:
    body_bytes: int
    body_seconds: float
    requests: int


@dataclass(frozen=True)
class Submission:
    """What a request brings."""

    part: str | None
    recipe: str | None
    trigger: int | None
    photos: list[tuple[str, bytes]]  # each with its view


class Refusal(Exception):
    """A request that gets no verdict, and no line in the log."""

    def __init__(self, status: int, reason: str) -> None:
        self.status, self.reason = status, reason


def _name(text: str | None, what: str) -> str | None:
    text = (text or "").strip()
    if len(text) > _LONGEST_NAME or not text.isprintable():
        raise Refusal(400, f"the {what} must be printable text of up to {_LONGEST_NAME} characters")
    return text or None


def _add_label(labels: dict[str, str], key: str, text: str) -> None:
    if (name := _name(text, key)) and labels.setdefault(key, name) != name:
        raise Refusal(400, f"the request names two {key}s")


def _labels_in_query(request: web.Request) -> dict[str, str]:
    labels: dict[str, str] = {}
    for key, text in request.query.items():
        # Or a mistyped `recipe` would have the part judged by another product's model.
        if key not in (*_LABELS, "view"):
            known = ", ".join(_LABELS)
            raise Refusal(400, f"the query key {key[:40]!r} is unknown; there are {known} and view")
        _add_label(labels, key, text)
    return labels


def check_size(size: int | None, limits: Limits) -> None:
    if size and size > limits.body_bytes:
        raise Refusal(413, f"the body is above --max-megabytes ({limits.body_bytes / 1e6:g})")


async def submission_of(request: web.Request, limits: Limits) -> Submission:
    async def whole(
        read: Callable[[int], Awaitable[bytes]], has_ended: Callable[[], bool]
    ) -> bytes:
        chunks = []
        while not has_ended():
            chunks.append(await read(_BYTES_A_READ))
            check_size(request.content.total_bytes, limits)
        return b"".join(chunks)

    labels, photos = _labels_in_query(request), []
    try:
        async with asyncio.timeout(limits.body_seconds):
            if request.content_type != "multipart/form-data":
                body = await whole(request.content.read, request.content.at_eof)
                return _submission(labels, [(labels.get("view", ""), body)])
            fields = 0
            async for field in await request.multipart():
                if not isinstance(field, BodyPartReader) or (fields := fields + 1) > _MOST_FIELDS:
                    raise ValueError(f"it is nested, or has more than {_MOST_FIELDS} fields")
                content = await whole(field.read_chunk, field.at_eof)
                if field.name in _LABELS and not field.filename:
                    _add_label(labels, field.name, content.decode())
                else:
                    photos.append((_name(field.name, "view") or "", content))
    except TimeoutError:
        raise Refusal(408, f"the body took over --timeout ({limits.body_seconds:g} s)") from None
    # aiohttp reports a malformed form through all of these.
    except (
        ValueError,
        AssertionError,
        RuntimeError,
        HttpProcessingError,
        web.RequestPayloadError,
    ) as error:
        raise Refusal(400, f"the body cannot be read: {' '.join(str(error).split())}") from None
    except ConnectionError:
        raise Refusal(400, "the body was cut short") from None
    return _submission(labels, photos or [("", b"")])


def _submission(labels: dict[str, str], photos: list[tuple[str, bytes]]) -> Submission:
    trigger = trigger_in(labels.get("trigger"))
    if "trigger" in labels and trigger is None:
        raise Refusal(400, f"the trigger must be a whole number from 1 to {LARGEST_TRIGGER}")
    return Submission(labels.get("part"), labels.get("recipe"), trigger, photos)
