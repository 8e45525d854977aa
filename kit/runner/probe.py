"""The probe: a subprocess that queries the OpenCV build and the methods' default parameters.

It exists so that the supervisor never loads OpenCV or a method's code.
"""

import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

from kit.base.errors import InputError, KitError
from kit.base.text import extract_last_line
from kit.runner.suite_interface import ResolvedMethod
from kit.system.process_tree import kill_descendants
from kit.system.software import Software, describe_software

PROBE_SUCCESS_EXIT_CODE = 64  # Not 0, because a user's module may call exit(0) while it is imported.


def run_probe(
    describer: str | None, resolved_methods: list[ResolvedMethod], timeout_s: float | None = None
) -> tuple[Software, list[ResolvedMethod]]:
    # `describer` is the `module:function` that fills in a method's default parameters.
    fix = "Check any custom tracker, then run `kit doctor`."
    # Files, not pipes: a process that a user's module starts would hold a pipe open after the probe has exited.
    with tempfile.TemporaryFile() as exchange_file, tempfile.TemporaryFile() as output_file:
        pickle.dump((describer, resolved_methods), exchange_file)
        exchange_file.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(exchange_file.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=output_file,
            stderr=output_file,
            pass_fds=[exchange_file.fileno()],
            start_new_session=True,
        )
        try:
            process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise InputError(f"Loading OpenCV and the methods took over {timeout_s:g} s. {fix}") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if process.returncode != PROBE_SUCCESS_EXIT_CODE:
            output_file.seek(0)
            cause = extract_last_line(output_file.read()) or f"exit code {process.returncode}"
            raise InputError(f"OpenCV and the methods could not be loaded: {cause}. {fix}")
        exchange_file.seek(0)
        response: tuple[Software, list[ResolvedMethod]] | KitError = pickle.load(exchange_file)
    if isinstance(response, KitError):
        raise response
    return response


def main() -> None:
    exchange_file = os.fdopen(int(sys.argv.pop()), "r+b")
    describer, resolved_methods = pickle.load(exchange_file)
    response: tuple[Software, list[ResolvedMethod]] | KitError
    try:
        response = (
            describe_software(),
            list(map(pkgutil.resolve_name(describer), resolved_methods)) if describer else resolved_methods,
        )
    except KitError as error:
        response = error
    exchange_file.seek(0)
    pickle.dump(response, exchange_file)
    exchange_file.flush()
    kill_descendants(os.getpid())
    os._exit(PROBE_SUCCESS_EXIT_CODE)


if __name__ == "__main__":
    main()
