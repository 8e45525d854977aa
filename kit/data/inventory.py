"""Lists the datasets and models in the lock file with their presence on this machine, and verifies model files."""

from dataclasses import dataclass
from pathlib import Path

from kit.base.errors import CheckError, format_truncated_list
from kit.data import lockfile
from kit.data.data_directory import find_storage_directory
from kit.data.digests import scan_files
from kit.data.resolve import find_differing_files


def is_model_present(name: str) -> bool:
    return any(
        (find_storage_directory(name) / file).exists() for file in lockfile.load_effective_lock().models[name].files
    )


def verify_model(name: str, directory: Path, force_rehash: bool = False) -> dict[str, str]:
    """Verify model `name` in `directory`, and return its digests by file name.

    Files without a published checksum are pinned at their first verification: their digests are stored, and later
    verifications compare against them.
    """
    files = lockfile.load_effective_lock().models[name].files
    actual = scan_files(
        directory, {file: str(directory / file) for file in files if (directory / file).is_file()}, force_rehash
    ).digests
    first_fetch_pins = lockfile.read_first_fetch_pins(name).get(".", {})
    expected = {file: pin.sha256 or first_fetch_pins.get(file) or actual.get(file, "") for file, pin in files.items()}
    if problems := [" ".join(problem) for problem in find_differing_files(expected, actual)]:
        raise CheckError(
            f"{directory}: {format_truncated_list(problems)}. Restore the files, or run `kit data fetch {name}`."
        )
    if not first_fetch_pins and any(pin.sha256 is None for pin in files.values()):
        lockfile.add_first_fetch_pins(name, "model", {".": actual})
    return actual


@dataclass(frozen=True)
class InventoryItem:
    name: str
    kind: str
    description: str
    pinning: str  # the source of the expected checksums: "lock" (the lock file) or "first fetch" (the first download)
    presence: str  # "yes", "no", or the number of directories present out of the total, such as "3/5"


def list_inventory() -> list[InventoryItem]:
    """Return an item for each dataset and model. Presence means that files exist, not that they are valid."""
    lock = lockfile.load_effective_lock()
    items = []
    for name in lock.datasets:
        storage_name, entry = lock.resolve_dataset(name)
        root = find_storage_directory(storage_name)
        directories = {sequence.folder for sequence in entry.sequences.values()} or set(entry.sources)
        present_count = sum((root / directory).is_dir() for directory in directories)
        if present_count == len(directories) and root.is_dir():
            presence = "yes"
        else:
            presence = f"{present_count}/{len(directories)}" if present_count else "no"
        has_checksums = entry.sources and all(source.sha256 for mirrors in entry.sources.values() for source in mirrors)
        pinning = "lock" if has_checksums or (directories and directories <= entry.frames.keys()) else "first fetch"
        items.append(InventoryItem(name, entry.suite, entry.description, pinning, presence))
    for name, model in lock.models.items():
        pinning = "lock" if all(file.sha256 for file in model.files.values()) else "first fetch"
        items.append(
            InventoryItem(name, "model", model.description, pinning, "yes" if is_model_present(name) else "no")
        )
    return items
