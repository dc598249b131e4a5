"""The container of a model file: a zip of JSON and `.npy` arrays. Nothing is pickled."""

import io
import json
import zipfile
from collections.abc import Callable
from functools import cache
from typing import Any, BinaryIO

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.records import Stored, fingerprint
from qcsvm.core.size_limits import MAX_MODEL_BYTES, MAX_MODEL_JSON_BYTES

_INDEX = "model.json"


def encoded(value: object, name_of: Callable[[Array], str]) -> object:
    """Convert records, tuples and plain values to JSON data, with a name in place of each array."""
    if isinstance(value, Stored):
        fields = {key: encoded(getattr(value, key), name_of) for key in type(value).model_fields}
        return {"kind": value.kind, **fields}
    if isinstance(value, np.ndarray):
        return {"array": name_of(value)}
    return [encoded(item, name_of) for item in value] if isinstance(value, tuple) else value


def decoded(value: Any, array_of: Callable[[str], Array], parts: dict[str, Stored]) -> Any:
    """Rebuild records and tuples from JSON data, fetching each array by its name.

    `parts` collects the records built so far. Equal records become one object, which is how the
    branches of a model recognise the steps that they share.
    """
    if isinstance(value, list):
        return tuple(decoded(item, array_of, parts) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return array_of(value["array"])
    if value["kind"] not in Stored.kinds:
        raise ValueError(f"it has a part of the unknown kind {value['kind']!r}")
    if (key := json.dumps(value)) not in parts:
        fields = {name: decoded(x, array_of, parts) for name, x in value.items() if name != "kind"}
        parts[key] = Stored.kinds[value["kind"]](**fields).migrated()
    return parts[key]


def pack(record: Stored, header: dict[str, Any]) -> bytes:
    """Return the bytes of a zip that holds a record and a header. Equal input gives equal bytes."""
    content = io.BytesIO()
    # Equal arrays are written once: every view and region holds the same network.
    names: dict[str, str] = {}
    with zipfile.ZipFile(content, "w") as archive:

        def written(values: Array) -> str:
            if (key := fingerprint(values)) not in names:
                member = zipfile.ZipInfo(names.setdefault(key, f"{len(names)}.npy"))
                with archive.open(member, "w", force_zip64=values.nbytes > 2e9) as file:
                    np.save(file, np.ascontiguousarray(values), allow_pickle=False)
            return names[key]

        index = json.dumps({**header, "model": encoded(record, written)}, indent=1, allow_nan=False)
        archive.writestr(zipfile.ZipInfo(_INDEX), index)
    return content.getvalue()


class Package:
    """A model file's zip, opened for reading, with its size checked and its header loaded.

    A damaged file raises whatever zipfile, json, numpy or pydantic raise.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._archive = zipfile.ZipFile(file)
        members = self._archive.infolist()
        if sum(member.file_size for member in members) > MAX_MODEL_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MAX_MODEL_BYTES:,} bytes")
        if self._archive.getinfo(_INDEX).file_size > MAX_MODEL_JSON_BYTES:
            raise ValueError(f"{_INDEX} is above the limit of {MAX_MODEL_JSON_BYTES:,} bytes")
        # zipfile unpacks the other methods without a bound, whatever size they declare.
        if any(member.compress_type > zipfile.ZIP_DEFLATED for member in members):
            raise ValueError("it is compressed by a method other than deflate")
        with self._archive.open(_INDEX) as index:
            self.header: dict[str, Any] = json.loads(index.read(MAX_MODEL_JSON_BYTES))

    def record(self) -> Stored:
        """Read the arrays, and rebuild the record that the zip holds."""

        @cache
        def array(name: str) -> Array:
            with self._archive.open(name) as member:
                values = np.lib.format.read_array(member, allow_pickle=False)
                # Reading to the end is what checks the CRC.
                if member.read(1):
                    raise ValueError(f"{name} is longer than its header says")
            return values

        record: Stored = decoded(self.header["model"], array, {})
        return record
