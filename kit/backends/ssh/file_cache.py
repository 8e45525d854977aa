"""The board's content-addressed cache of uploaded files. It persists between commands while disk space allows."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from kit.backends.ssh.messages import ManifestEntry
from kit.base.errors import CheckError
from kit.base.units import MIB

RESERVED_DISK_BYTES = 300 * MIB  # for the runs' results, and for the system


class FileCache:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._cache_directory = root / ".kept"
        self._staging_directory = root / ".arriving"
        self._cache_directory.mkdir(exist_ok=True)

    def _read_free_bytes(self) -> int:
        return shutil.disk_usage(self._root).free - RESERVED_DISK_BYTES

    def compute_capacity_bytes(self) -> int:
        return self._read_free_bytes() + sum(path.stat().st_blocks * 512 for path in self._cache_directory.iterdir())

    def prepare_upload(self, files: list[ManifestEntry]) -> list[ManifestEntry]:
        """Return the `files` that are not cached, and make space for them by LRU eviction of other files."""
        for path in self._root.iterdir():
            if path != self._cache_directory:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        requested_by_digest = {file.digest: file for file in files}
        cached_digests = set(os.listdir(self._cache_directory))
        missing_files = [file for digest, file in requested_by_digest.items() if digest not in cached_digests]
        deficit_bytes = sum(file.size_bytes for file in missing_files) - self._read_free_bytes()
        evictable_paths = (self._cache_directory / digest for digest in cached_digests - requested_by_digest.keys())
        for path in sorted(evictable_paths, key=lambda path: path.stat().st_mtime_ns):
            if deficit_bytes <= 0:
                break
            deficit_bytes -= path.stat().st_blocks * 512
            path.unlink()
        return missing_files

    def receive_files(self, files: Iterable[ManifestEntry], stream: BinaryIO) -> None:
        """Read `files` from `stream`. Each is cached only once verified and synced, even if a later one fails."""
        self._staging_directory.mkdir()
        verified_digests = []
        try:
            for file in files:
                if (actual_digest := self._receive_file(stream, file)) != file.digest:
                    raise CheckError(
                        f"Checksum mismatch after uploading {file.path}: expected SHA-256 {file.digest}, "
                        f"got {actual_digest}. Repeat the command."
                    )
                verified_digests.append(file.digest)
        finally:
            os.sync()
            for digest in verified_digests:
                (self._staging_directory / digest).rename(self._cache_directory / digest)

    def _receive_file(self, stream: BinaryIO, file: ManifestEntry) -> str:
        digest = hashlib.sha256()
        remaining_bytes = file.size_bytes
        with (self._staging_directory / file.digest).open("wb") as staged_file:
            while remaining_bytes and (chunk := stream.read(min(remaining_bytes, MIB))):
                remaining_bytes -= len(chunk)
                digest.update(chunk)
                # Sparse writes reduce SD card wear: GOTURN's generated weights are hundreds of MB of zeros.
                staged_file.write(chunk) if chunk.strip(b"\0") else staged_file.seek(len(chunk), os.SEEK_CUR)
            staged_file.truncate()
            os.fchmod(staged_file.fileno(), 0o755)  # It may be a tracker's program.
        return digest.hexdigest()

    def link_files(self, files: list[ManifestEntry]) -> None:
        for file in files:
            link_path = self._root / file.path.lstrip("/")
            link_path.parent.mkdir(parents=True, exist_ok=True)
            link_path.hardlink_to(self._cache_directory / file.digest)
            link_path.touch()
        os.sync()  # Otherwise the SD card would still be busy during the first runs.
