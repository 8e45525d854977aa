"""Paths in the data directory (`KIT_HOME`), which holds datasets, models and caches between commands."""

import os
import shutil
from pathlib import Path

import platformdirs

from kit.base.files import read_bytes, write_atomically
from kit.base.serialization import encode_pretty_json, parse_json


def get_data_directory() -> Path:
    return Path(os.environ.get("KIT_HOME") or platformdirs.user_data_dir("tracker-kit")).resolve()


def get_managed_directory(name: str) -> Path:
    # The kit downloads or renders `name` into this directory, and may replace its files, unlike those of a user's copy.
    return get_data_directory() / "data" / name


def replace_directory(source: Path, destination: Path) -> None:
    """Move `source` to `destination`, after deleting any directory that is there."""
    shutil.rmtree(destination, ignore_errors=True)
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.rename(destination)


def _read_locations() -> dict[str, str]:
    path = get_data_directory() / "locations.json"
    return parse_json(read_bytes(path), dict[str, str], path, "Delete it.") if path.exists() else {}


def find_storage_directory(name: str) -> Path:
    """Return the directory registered for the dataset or model `name`, or else its default one in `KIT_HOME`."""
    return Path(_read_locations().get(name, get_managed_directory(name)))


def register_storage_directory(name: str, directory: Path) -> None:
    locations = _read_locations() | {name: str(directory.resolve())}
    write_atomically(get_data_directory() / "locations.json", encode_pretty_json(locations))
