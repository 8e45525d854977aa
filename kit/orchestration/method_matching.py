"""Decide whether a method in a bundle is the requested method, with its files in their current state.

A spec is a method as typed on the command line. "Format 2" is an earlier `format_version` of bundles, which redacted
parameters differently.
"""

import hashlib
import os
import re
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from kit.backends.import_scanner import find_dependencies, find_program_files, find_referenced_files
from kit.base.errors import CheckError
from kit.base.files import write_atomically
from kit.base.serialization import Parameter
from kit.bundle.compatibility import REDACTED_DIRECTORY, find_changed_files, find_method_changes, has_keyed_digest
from kit.bundle.method_versions import MethodVersion
from kit.bundle.records import Method
from kit.data.digests import compute_cached_digest
from kit.orchestration.redaction import (
    REDACTED,
    compute_keyed_digest,
    get_private_directory,
    has_public_digest,
    redact_opened_file_name,
    replace_arguments,
)
from kit.runner.suite_interface import ResolvedMethod

# A file's location is relative to the method's own directory, unless it has this prefix or is absolute.
WORKING_DIRECTORY_PREFIX = "./"


class DependencyTracker:
    """Tracks the files that a user's method depends on, so that its results are not reused after one changes."""

    def __init__(self, resolved_method: ResolvedMethod, start_time_ns: int) -> None:
        self._resolved_method = resolved_method
        self._start_time_ns = start_time_ns
        self._root = Path(resolved_method.import_root or ".").absolute()
        self._output_paths: set[Path] = set()
        if spec_digest := resolved_method.method.spec_digest:
            location = os.fsencode(resolved_method.source_file or self._root)
            write_atomically(get_private_directory() / spec_digest, location, durable=False)

    def compute_current_digest(self, name: str) -> str | None:
        """Return the digest of the file that an earlier run recorded as `name`, or None if it does not exist."""
        location = name
        if name.startswith(REDACTED_DIRECTORY):
            location_file = get_private_directory() / name.split("/")[1]
            if not location_file.is_file():
                return None
            location = os.fsdecode(location_file.read_bytes())
        is_from_cwd = location.startswith(WORKING_DIRECTORY_PREFIX)
        return self._compute_digest(Path(location).absolute() if is_from_cwd else self._root / location, name)

    def collect_run_digests(self, files_read: list[str], files_written: list[str]) -> dict[str, str | None]:
        """Return the digests for `Run.files`. Raise `CheckError` if a dependency changed during the benchmark."""
        if self._resolved_method.method.stand_in:
            return {}  # The kit generates this method's weights, possibly during this invocation.
        self._output_paths.update(map(Path, files_written))
        arguments = " ".join(map(str, self._resolved_method.explicit_parameters.values()))
        for output_file in files_written:
            if os.path.basename(output_file) in arguments:
                _get_output_marker(output_file).touch()
        parameter_paths = [Path(path) for path in self._resolved_method.path_parameters.values()]
        opened_paths = {*map(Path, files_read)} - self._output_paths
        parameter_files = (file for path in parameter_paths for file in ([path] if path.is_file() else path.rglob("*")))
        for path in (*opened_paths, *parameter_files):
            if path not in self._output_paths and path.is_file() and self._is_modified_since_start(path):
                raise self._make_changed_file_error(path)
        for path in (*parameter_paths, self._root):
            if not path.exists():
                raise self._make_changed_file_error(path)
        if self._resolved_method.method.origin != "user":
            return {}
        source_files = [path for path in opened_paths if path.suffix == ".py" and path.is_relative_to(self._root)]
        referenced_paths = {path for file in source_files for path in find_referenced_files(file, self._root)}
        # Files that a script opens in a subprocess are not audited, so scan its source for them.
        referenced_paths |= find_dependencies(
            {path for path in referenced_paths - opened_paths if path.suffix == ".py"}, self._root
        )
        referenced_paths |= find_program_files(opened_paths | set(parameter_paths))
        # A referenced file that changed during this invocation is most likely the method's output.
        paths = (
            opened_paths | {path for path in referenced_paths if not self._is_modified_since_start(path)}
        ) - self._output_paths
        paths_by_name = {
            self._build_recorded_name(path): path
            for path in paths
            if not path.is_dir() and not any(map(path.is_relative_to, parameter_paths))
        }
        return {name: self._compute_digest(paths_by_name[name], name) for name in sorted(paths_by_name)}

    def _make_changed_file_error(self, path: Path) -> CheckError:
        return CheckError(
            f"{path} changed during the benchmark, so the last run of {self._resolved_method.method.label} "
            "was discarded. Repeat the command to measure it as it is now."
        )

    def _is_modified_since_start(self, path: Path) -> bool:
        return path.exists() and self._start_time_ns < path.stat().st_ctime_ns <= time.time_ns()

    def _build_recorded_name(self, path: Path) -> str:
        """Return the name of `path` in a run's record. If it is redacted, store the real path under KIT_HOME."""
        location = str(path)
        for base, prefix in ((Path.cwd(), WORKING_DIRECTORY_PREFIX), (self._root, "")):
            if path.is_relative_to(base):
                location = prefix + path.relative_to(base).as_posix()
        is_digest_public = _is_readable(path) and has_public_digest(path)
        base_name = redact_opened_file_name(path.name)
        if is_digest_public and location.removeprefix(WORKING_DIRECTORY_PREFIX) == base_name:
            return location
        key = compute_keyed_digest(os.fsencode(location))[:16]
        if not (get_private_directory() / key).exists():
            write_atomically(get_private_directory() / key, os.fsencode(location))
        return REDACTED_DIRECTORY + (f"{key}/{base_name}" if is_digest_public else key)

    def _compute_digest(self, path: Path, name: str) -> str | None:
        if not _is_readable(path):
            return None
        digest = compute_cached_digest(path)
        return compute_keyed_digest(digest.encode()) if has_keyed_digest(name) else digest


def _get_output_marker(path: str) -> Path:
    return get_private_directory() / f"output-{compute_keyed_digest(os.fsencode(os.path.abspath(path)))[:16]}"


def is_input_file(path: str) -> bool:
    """Return whether the argument `path` names a file that exists, and that no earlier run wrote as its output."""
    return os.path.isfile(path) and not _get_output_marker(path).exists()


def _is_readable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)


@dataclass(frozen=True, kw_only=True)
class RequestedMethod:
    specified: ResolvedMethod  # As the user specified it.
    described: ResolvedMethod  # With its defaults filled in, and its label in the job.
    record: Method  # Redacted, as a bundle stores it.
    files: DependencyTracker

    def is_same_as(self, stored: MethodVersion) -> bool:
        if self.described.unavailable_reason:  # A missing model must not supersede the runs that were made with it.
            return not stored.method.earlier_version_of
        if stored.method.spec not in (self.record.spec, self._get_format_2_spec(stored.method)):
            return False
        return not (self.list_changed_fields(stored.method) or self.list_changed_files(stored))

    def is_moved_from(self, stored: Method) -> bool:
        """Return whether `stored` has the same arguments, and its source path is unknown or no longer exists."""
        has_same_arguments = all(
            stored.parameters.get(name) == self.record.parameters[name] for name in self.specified.explicit_parameters
        )
        identities = [(method.origin, method.spec, method.scale, method.threads) for method in (stored, self.record)]
        if not (stored.spec_digest and identities[0] == identities[1] and has_same_arguments):
            return False
        location_file = get_private_directory() / stored.spec_digest
        return not (location_file.exists() and os.path.exists(location_file.read_bytes()))

    def list_changed_fields(self, stored: Method) -> list[str]:
        """Return the fields in which `stored` differs. Values that format 2 redacted differently do not count."""
        unredacted = self.described.method
        parameters = {
            name: value
            for name, value in stored.parameters.items()
            if name in unredacted.parameters
            and (name in self.specified.path_parameters or _is_format_2_record_of(value, unredacted.parameters[name]))
        }
        files = stored.files if stored.files == unredacted.files else self.record.files
        comparable = replace(self.record, parameters=self.record.parameters | parameters, files=files)
        return list(find_method_changes(stored, comparable))

    def list_changed_files(self, stored: MethodVersion) -> list[str]:
        return find_changed_files(
            stored.files, {name: self.files.compute_current_digest(name) for name in stored.files}
        )

    def _get_format_2_spec(self, stored: Method) -> str:
        explicit_parameters = self.specified.explicit_parameters
        stored_strings = {
            name: stored.parameters.get(name) for name, value in explicit_parameters.items() if isinstance(value, str)
        }
        return replace_arguments(self.specified.method.spec, explicit_parameters, explicit_parameters | stored_strings)


def _is_format_2_record_of(stored: Parameter, value: Parameter) -> bool:
    if isinstance(value, str) and re.fullmatch(r"\(withheld [0-9a-f]{4}\)", str(stored)):
        without_credentials = re.sub(r"(?<=://)[^/]*@|\?.*", "", value)
        return stored in set(map(_compute_format_2_fingerprint, {value, without_credentials}))
    return stored in (value, REDACTED)


@cache
def _compute_format_2_fingerprint(value: str) -> str:
    return f"(withheld {hashlib.pbkdf2_hmac('sha256', os.fsencode(value), b'tracker-kit', 50_000, dklen=2).hex()})"
