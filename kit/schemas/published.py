"""Generate the JSON Schemas in this directory from the types that validate every read and write.

`make schemas` regenerates them, and a test fails if they are out of date.
"""

from pathlib import Path
from typing import Any

import msgspec

from kit.base.serialization import encode_pretty_json
from kit.bundle.records import Bundle
from kit.bundle.trace import StoredTrace, StoredTruth
from kit.data.lockfile import Lock

SCHEMA_TYPES: dict[str, Any] = {"bundle": Bundle, "trace": StoredTrace, "truth": StoredTruth, "lock": Lock}


def get_schema_path(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.schema.json")


def generate_schema(name: str) -> bytes:
    return encode_pretty_json(
        {"$schema": "https://json-schema.org/draft/2020-12/schema"} | msgspec.json.schema(SCHEMA_TYPES[name])
    )


if __name__ == "__main__":
    for schema_name in SCHEMA_TYPES:
        get_schema_path(schema_name).write_bytes(generate_schema(schema_name))
