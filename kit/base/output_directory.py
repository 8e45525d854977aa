"""Lock an output directory, and write files into it without overwriting the user's files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from kit.base.errors import BusyError, InputError
from kit.base.files import compute_digest, compute_file_digest, read_bytes, write_atomically
from kit.base.serialization import encode_pretty_json, parse_json

LOCK_FILE_NAME = ".lock"


@contextmanager
def lock_directory(directory: Path, timeout_s: float = 3.0) -> Iterator[None]:
    """Hold an exclusive lock on `directory`. The kernel releases it when the process ends, so it is never stale."""
    import filelock  # Imported lazily, because most commands write nothing.

    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / LOCK_FILE_NAME).acquire(timeout=timeout_s)
    except filelock.Timeout:
        raise BusyError(
            f"Another kit command is writing to {directory}. Wait for it, or use another directory."
        ) from None
    with lock:
        yield


# Maps a path relative to the output directory to the digests that the file may have if the kit wrote it.
Manifest = dict[str, list[str]]


def replace_output_files(directory: Path, files: Mapping[str, bytes], manifest_name: str) -> None:
    """Write `files` into `directory`, and delete the other files that the manifest `manifest_name` lists.

    A file that the kit did not write, or that was edited since, is never changed.
    """
    manifest_path = directory / manifest_name
    previous_manifest = _read_manifest(manifest_path)
    new_manifest: Manifest = {name: [compute_digest(content)] for name, content in files.items()}
    combined_manifest = {
        name: sorted({*previous_manifest.get(name, ()), *new_manifest.get(name, ())})
        for name in previous_manifest | new_manifest
    }
    existing_names = {name for name in combined_manifest if (directory / name).exists()}
    managed_names = {
        name
        for name in existing_names
        if (directory / name).is_file() and compute_file_digest(directory / name) in combined_manifest[name]
    }
    if conflicting_names := sorted((existing_names - managed_names) & files.keys()):
        raise InputError(
            f"{directory / conflicting_names[0]} exists, and was edited or was not written by this command. "
            "Nothing was written. Move it, or choose another --out."
        )
    # The manifest is written first, so that the files of an interrupted command are still recognised.
    write_atomically(manifest_path, encode_pretty_json(combined_manifest))
    for name in managed_names - files.keys():
        (directory / name).unlink()
    for name, content in files.items():
        write_atomically(directory / name, content, durable=False)
    write_atomically(manifest_path, encode_pretty_json(new_manifest))


def _read_manifest(manifest_path: Path) -> Manifest:
    manifest = (
        parse_json(read_bytes(manifest_path), Manifest, manifest_path, "Choose another --out.")
        if manifest_path.exists()
        else {}
    )
    paths = {name: PurePosixPath(name) for name in manifest}
    return {name: manifest[name] for name, path in paths.items() if not path.is_absolute() and ".." not in path.parts}
