"""The base class of stored records, and their JSON encoding. `kit.schemas` generates schemas from the types."""

import json
import re
from typing import Annotated, Any, TypeVar

import msgspec

from kit.base.errors import CheckError, InputError

T = TypeVar("T")
Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}$")]  # SHA-256
Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
PositiveInt = Annotated[int, msgspec.Meta(ge=1, le=2**53)]
Parameter = bool | int | float | str | None


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable record that rejects unknown fields when it is decoded."""


def parse_json(content: bytes, expected_type: type[T], source: object, fix: str) -> T:
    """Decode `content` as `expected_type`, or raise a `CheckError` that names `source` and ends with `fix`."""
    try:
        return msgspec.json.decode(content, type=expected_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CheckError(f"{source} is damaged: {error}. {fix}") from None


def require_supported_version(content: bytes, max_version: int, source: object, fix: str) -> int:
    """Return the format version of `content`. Call it before decoding, or a newer format is reported as damaged."""

    class Versioned(msgspec.Struct):
        format_version: int

    version = parse_json(content, Versioned, source, fix).format_version
    if version > max_version:
        raise InputError(f"{source} has format version {version}; this kit reads up to {max_version}. Upgrade the kit.")
    return version


def encode_canonical_json(value: Any) -> bytes:
    """Return compact JSON with sorted keys, so that equal values give equal bytes."""
    return json.dumps(msgspec.to_builtins(value), sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def encode_pretty_json(value: Any) -> bytes:
    """Return indented JSON with one field per line. A list of non-negative integers stays on one line."""
    indented = msgspec.json.format(msgspec.json.encode(value), indent=1)
    return re.sub(rb"\[\n[\s\d,]+\]", lambda match: b"".join(match[0].split()), indented) + b"\n"
