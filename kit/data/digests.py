"""Computes file digests, and caches them so that a short run does not first read gigabytes from an SD card."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kit.base.errors import InputError
from kit.base.files import compute_digest, compute_file_digest, read_bytes, write_atomically
from kit.base.text import decode_file_name
from kit.data.data_directory import get_data_directory
from kit.data.frames import IMAGE_SUFFIXES, is_image_truncated, list_frames

# A digest is cached only if its file last changed longer ago than this. File timestamps have a coarse resolution, so a
# newer file could change again and keep the same `FileStamp`.
MIN_CACHEABLE_AGE_NS = 2 * 10**9
# A file's *stamp* is its size, modification time, change time and inode. Every write advances the change time, and no
# program can reset it. Corruption of the storage medium does not change the stamp.
FileStamp = tuple[int, int, int, int]
_DigestCache = dict[str, tuple[FileStamp, str]]


@dataclass(frozen=True)
class ScanResult:
    """The result of scanning a set of files, keyed by file name."""

    digests: dict[str, str]
    stamp_hashes: dict[str, int]  # hash of the stamp, which is taken before the file is read
    truncated_names: list[str]  # images without an end marker


def read_file_stamp(path: str) -> FileStamp:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def scan_frames(frames_path: Path, force_rehash: bool = False) -> ScanResult:
    """Scan `frames_path`, which is a directory of images or a video file."""
    paths = (
        {decode_file_name(frames_path.name): str(frames_path)} if frames_path.is_file() else list_frames(frames_path)
    )
    return scan_files(frames_path, paths, force_rehash)


def scan_files(root: Path, paths: dict[str, str], force_rehash: bool = False) -> ScanResult:
    """Return the digests of `paths`, which maps names to files. `root` selects the cache file.

    A cached file is read again only if its stamp has changed or `force_rehash` is set.
    """
    cache_file = get_data_directory() / "digests" / f"{compute_digest(bytes(root.resolve()))[:32]}.json"
    old_cache: _DigestCache = {}
    if not force_rehash:
        with suppress(OSError, InputError, ValueError, msgspec.DecodeError):
            old_cache = msgspec.json.decode(read_bytes(cache_file), type=_DigestCache)
    result = ScanResult(digests={}, stamp_hashes={}, truncated_names=[])
    new_cache: _DigestCache = {}
    for name, path in paths.items():
        stamp = _, _, changed_at_ns, _ = read_file_stamp(path)
        result.stamp_hashes[name] = hash(stamp)
        if name in old_cache and old_cache[name][0] == stamp:
            result.digests[name] = old_cache[name][1]
        elif not name.lower().endswith(IMAGE_SUFFIXES):
            result.digests[name] = compute_file_digest(Path(path))
        else:
            content = read_bytes(Path(path))
            result.digests[name] = compute_digest(content)
            if is_image_truncated(content):
                result.truncated_names.append(name)
                continue
        if time.time_ns() - changed_at_ns > MIN_CACHEABLE_AGE_NS:
            new_cache[name] = (stamp, result.digests[name])
    if new_cache != old_cache:
        # A read-only data directory only makes verification slower.
        with suppress(OSError):
            write_atomically(cache_file, msgspec.json.encode(new_cache))
    return result


def compute_combined_stamp(paths: Iterable[str]) -> int:
    """Return a hash that changes when any file in `paths` is modified or replaced."""
    return hash(tuple(hash(read_file_stamp(path)) for path in paths))


def compute_cached_digest(path: Path) -> str:
    """Return the digest of one large file, such as a network's weights, through the cache."""
    return scan_files(path, {"file": str(path)}).digests["file"]
