"""Log the files that a Python program opens. Any interpreter may load this, so it uses only the standard library."""

import os
import sys


def _install_audit_hook(log_path: str) -> None:
    log = os.open(log_path, os.O_WRONLY | os.O_APPEND)
    log_inode = os.fstat(log).st_ino
    standard_library = os.path.dirname(os.__file__) + os.sep
    logged = set()

    def log_file(event: str, arguments: "tuple[object, ...]") -> None:
        if event not in ("open", "import", "os.rename"):
            return
        file = arguments[0 if event == "open" else 1]
        if not isinstance(file, (str, bytes, os.PathLike)):
            return
        flags = arguments[2] if event == "open" else os.O_WRONLY if event == "os.rename" else os.O_RDONLY
        path = os.path.abspath(os.fsdecode(file))
        entry = os.fsencode(f"{flags} {path}\0")
        if entry in logged or (path.startswith(standard_library) and "-packages" not in path):
            return
        logged.add(entry)
        try:
            if os.fstat(log).st_ino == log_inode:  # The program may have closed the descriptor, and reused its number.
                os.write(log, entry)
        except OSError:
            return

    sys.addaudithook(log_file)


if __name__ == "sitecustomize":
    _log_path = os.environ.get("KIT_FILE_AUDIT_LOG", "")
    if os.access(_log_path, os.W_OK) and hasattr(sys, "addaudithook"):
        _install_audit_hook(_log_path)
    # This module shadows any `sitecustomize` module that the interpreter already has, which must still run.
    sys.path[:] = [directory for directory in sys.path if directory != os.path.dirname(__file__)]
    _this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = _this_module
