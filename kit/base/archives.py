"""Read and extract untrusted zip and tar archives, within size limits."""

import errno
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from kit.base.errors import InputError
from kit.base.limits import MAX_ARCHIVE_EXPANSION_RATIO, MAX_ARCHIVE_MEMBERS, MAX_DOWNLOAD_BYTES, MAX_FILE_BYTES
from kit.base.units import MIB, format_size

# zipfile reports encryption as RuntimeError, and invalid offsets and names as ValueError or OSError.
_CORRUPTION_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError, ValueError)


@contextmanager
def _translate_archive_errors(archive: Path) -> Iterator[None]:
    try:
        yield
    except (*_CORRUPTION_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise InputError(f"{archive} is damaged or is not an archive: {error}. Copy or download it again.") from None


class _MemberValidator:
    """Rejects members that would escape the output directory or fill the disk."""

    def __init__(self, archive: Path, max_member_bytes: int) -> None:
        self.archive = archive
        self.max_member_bytes = max_member_bytes
        self.remaining_bytes = MAX_ARCHIVE_EXPANSION_RATIO * archive.stat().st_size + MIB
        self.member_names: set[str] = set()

    def validate_member(self, name: str, size_bytes: int, is_file_or_directory: bool) -> None:
        self.remaining_bytes -= size_bytes
        path = PurePosixPath(name.replace("\\", "/"))
        for is_violated, cause in (
            (path.is_absolute() or ".." in path.parts, f"its member '{name}' points outside the archive"),
            (not is_file_or_directory, f"its member '{name}' is a link or a device"),
            (name in self.member_names, f"it has two members named '{name}'"),
            (size_bytes > self.max_member_bytes, f"its member '{name}' is over {format_size(self.max_member_bytes)}"),
            (self.remaining_bytes < 0, f"it expands to over {MAX_ARCHIVE_EXPANSION_RATIO} times its size"),
            (len(self.member_names) >= MAX_ARCHIVE_MEMBERS, f"it has over {MAX_ARCHIVE_MEMBERS:,} members"),
        ):
            if is_violated:
                raise InputError(f"{self.archive} is refused: {cause}. Get a copy from a source that you trust.")
        self.member_names.add(name)


def _open_zip(archive: Path, max_member_bytes: int) -> zipfile.ZipFile:
    zip_file = zipfile.ZipFile(archive)
    validator = _MemberValidator(archive, max_member_bytes)
    for member in zip_file.infolist():
        validator.validate_member(member.filename, member.file_size, not stat.S_ISLNK(member.external_attr >> 16))
        # zipfile bounds its memory use only for these two compression methods.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"'{member.filename}' uses a compression other than deflate")
    return zip_file


def create_zip_reader(archive: Path, marker_name: str) -> Callable[[str], bytes]:
    """Return a function that reads a member of `archive` by its relative path.

    `archive` must contain exactly one file named `marker_name`. Paths are relative to that file's directory.
    """
    with _translate_archive_errors(archive):
        zip_file = _open_zip(archive, MAX_FILE_BYTES)  # Members are read into memory.
    marker_paths = [name for name in zip_file.namelist() if name.rpartition("/")[2] == marker_name]
    if len(marker_paths) != 1:
        raise InputError(
            f"{archive} has {len(marker_paths)} files named {marker_name}, not one. Give a file from `kit pack`."
        )

    def read_member(name: str) -> bytes:
        try:
            member = zip_file.getinfo(marker_paths[0].removesuffix(marker_name) + name)
        except KeyError:
            raise FileNotFoundError(name) from None
        with _translate_archive_errors(archive), zip_file.open(member) as file:
            return file.read(member.file_size + 1)

    return read_member


def _iterate_member_files(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if zipfile.is_zipfile(archive):
        with _open_zip(archive, MAX_DOWNLOAD_BYTES) as zip_file:
            yield from (
                (member.filename, zip_file.open(member)) for member in zip_file.infolist() if not member.is_dir()
            )
        return
    validator = _MemberValidator(archive, MAX_DOWNLOAD_BYTES)
    with tarfile.open(archive) as tar:
        for member in tar:
            validator.validate_member(member.name, member.size, member.isfile() or member.isdir())
            if file := tar.extractfile(member):
                yield member.name, file


def extract_archive(archive: Path, output_directory: Path) -> None:
    """Extract the zip or tar file `archive` into `output_directory`, as regular files with default permissions."""
    with _translate_archive_errors(archive):
        for name, file in _iterate_member_files(archive):
            (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
            with file, (output_directory / name).open("wb") as output_file:
                shutil.copyfileobj(file, output_file)
