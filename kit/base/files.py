"""Read files within size limits, and write them so that a power failure leaves the old or the new content."""

import hashlib
import os
from pathlib import Path

from kit.base.errors import InputError
from kit.base.limits import MAX_FILE_BYTES, MAX_TEXT_BYTES
from kit.base.units import format_size

TEXT_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_bytes(path: Path, limit_bytes: int = MAX_FILE_BYTES) -> bytes:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file. Give the path of a file.")
    if path.stat().st_size > limit_bytes:
        raise InputError(f"{path} is over the limit of {format_size(limit_bytes)}. Check that it is the right file.")
    return path.read_bytes()


def read_text(path: Path) -> str:
    import charset_normalizer  # Imported lazily, because a supervisor in a container never reads text.

    content = read_bytes(path, MAX_TEXT_BYTES)
    decoded = charset_normalizer.from_bytes(content, cp_isolation=TEXT_ENCODINGS, threshold=100).best()
    if decoded is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(decoded)


def write_atomically(path: Path, content: bytes, durable: bool = True) -> None:
    """Replace `path` with `content`. `durable` calls fsync, which is unnecessary if the file can be regenerated."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)
    if durable:
        sync_directory(path.parent)


def sync_directory(directory: Path) -> None:
    """Flush `directory` to disk, so that a rename or a deletion in it survives a power failure."""
    if os.name == "nt":
        return  # Windows cannot open a directory.
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def compute_file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()
