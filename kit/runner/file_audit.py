"""Report, from the worker, the files that a user's method depends on, so that a later edit to one is detected."""

import os
import re
import sys
import threading
import time
from contextlib import suppress
from importlib.util import source_from_cache
from typing import Any

from kit.runner.ipc import READING_PHASE, Recorder, create_memory_file
from kit.system import process_tree

_KIT_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_INSTALLED_PACKAGE_PATH = re.compile(r"/(?:site|dist)-packages/(.*)")
# Of an installed package's code, only the files that change with its version are tracked.
_VERSION_FILE = re.compile(r"[^/]+\.py|[^/]+/(__init__|_*version_*)\.py")
_FRAME_SUFFIXES = (".jpg", ".jpeg", ".png")  # A child process is given its frames in these formats.


class FileAudit:
    """Tracks file use with audit hooks in the worker and its Python child processes, and with /proc for any child."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._reported_files: set[tuple[str, bool]] = set()
        self._main_thread = threading.get_ident()
        self._start_time_ns = time.time_ns()
        self._child_log = create_memory_file()
        self._child_log_offset = 0
        self._commands: set[tuple[tuple[str, ...], str]] = set()  # Each child's arguments and working directory.
        self._read_write_files: set[str] = set()  # Only their change times show whether they are inputs or outputs.
        os.environ["KIT_FILE_AUDIT_LOG"] = f"/proc/{os.getpid()}/fd/{self._child_log}"
        search_path = [os.path.join(os.path.dirname(__file__), "child_site"), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
        recorder.exit_callbacks.append(lambda: self.report_child_files(is_last=True))
        sys.addaudithook(self._handle_event)

    def report_child_files(self, is_last: bool = False) -> None:
        """Report the files that the child processes have used so far. Call it outside the timed code.

        A file named in a command's arguments may be an output that is not written yet. Such a file is therefore
        reported before the call with `is_last` only if it is executable, and never if it changed during the run.
        """
        log = os.pread(self._child_log, os.fstat(self._child_log).st_size, self._child_log_offset)
        self._child_log_offset += len(log)
        for entry in map(os.fsdecode, log.split(b"\0")[:-1]):
            flags, _, path = entry.partition(" ")
            if not path.lower().endswith(_FRAME_SUFFIXES):
                self._report_opened_file(path, int(flags))
        for path in filter(os.path.exists, list(self._read_write_files) if is_last else ()):
            self._report_file(path, is_written=os.stat(path).st_ctime_ns >= self._start_time_ns)
        for pid in process_tree.list_descendants(os.getpid()):
            with (
                suppress(OSError),  # The process may have ended.
                open(f"/proc/{pid}/maps", "rb") as maps,
                open(f"/proc/{pid}/cmdline", "rb") as command_line,
            ):
                mapped_files = set(re.findall(rb" (/.*)$", maps.read(), re.M))
                arguments = list(map(os.fsdecode, command_line.read().split(b"\0")))
                self._commands.add(((*map(os.fsdecode, mapped_files), *arguments), os.readlink(f"/proc/{pid}/cwd")))
        for path in {path for command in list(self._commands) for path in _find_command_files(*command)}:
            with suppress(OSError):
                is_input = is_last or os.access(path, os.X_OK)
                if is_input and os.stat(path).st_ctime_ns < self._start_time_ns:
                    self._report_file(path, is_written=False)

    def _handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (self._recorder.phase != READING_PHASE or threading.get_ident() != self._main_thread):
            self._report_opened_file(arguments[0], arguments[2])
        elif event in ("import", "os.rename"):  # The path is an extension module, or the destination of a rename.
            self._report_file(arguments[1], is_written=event == "os.rename")
        elif event == "ctypes.dlopen" and os.sep in str(arguments[0]):
            self._report_file(arguments[0], is_written=False)
        elif event == "subprocess.Popen":
            self._commands.add((tuple(map(os.fsdecode, arguments[1])), os.fsdecode(arguments[2] or ".")))

    def _report_opened_file(self, file: Any, flags: int) -> None:
        is_written = bool(flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
        if flags & os.O_RDWR and not is_written and not isinstance(file, int):  # Such as the default of np.memmap.
            self._read_write_files.add(os.path.abspath(file))
        else:
            self._report_file(file, is_written)

    def _report_file(self, file: object, is_written: bool) -> None:
        if not isinstance(file, str | bytes | os.PathLike):
            return
        path = os.path.abspath(os.fsdecode(file))
        if path.endswith(".pyc"):
            with suppress(ValueError):
                path = source_from_cache(path)
        if (path, is_written) in self._reported_files or path.startswith(_KIT_DIRECTORY):
            return
        self._reported_files.add((path, is_written))
        if package_match := _INSTALLED_PACKAGE_PATH.search(path):
            is_code = path.endswith((".py", ".so")) or ".so." in path or "-info/" in path
            if is_code and not _VERSION_FILE.fullmatch(package_match[1]):
                return
        elif path.startswith((_STANDARD_LIBRARY, *process_tree.SYSTEM_DIRECTORIES)):
            return
        self._recorder.write_report({"file_written": path} if is_written else {"file_read": path})


def _find_command_files(arguments: tuple[str, ...], working_directory: str) -> list[str]:
    """Return each file that `arguments` names: directly, on PATH, in a nested command, or as an option's value."""
    is_java = any(os.path.basename(argument) == "java" for argument in arguments)
    files = []
    for part in {part for argument in arguments for part in (argument, *re.split(r"[\s=:;&|'\"]+", argument)) if part}:
        directories = [working_directory, *([] if os.sep in part else os.get_exec_path())]
        paths = [os.path.join(directory, part) for directory in directories]
        files += [path for path in paths if os.path.isfile(path)][:1]
        for directory, _, names in os.walk(paths[0]) if is_java else ():  # A directory on the class path.
            files += [os.path.join(directory, name) for name in names if name.endswith((".class", ".jar"))]
    return [path for path in files if not path.lower().endswith(_FRAME_SUFFIXES)]
