"""Inspect a board before any run: its model, and the checks of `kit doctor`."""

from collections.abc import Iterator

from kit.backends.docker.checks import check_engine
from kit.backends.docker.engine import EngineError, connect
from kit.backends.spec import MessageHandler
from kit.backends.ssh.remote_engine import RemoteEngine, connect_remote_engine
from kit.backends.ssh.tunnel import log_in, make_unreachable_error
from kit.backends.system_checks import CheckResult
from kit.base.errors import InputError
from kit.base.text import slugify
from kit.base.units import format_size
from kit.system import procfs
from kit.system.machine import parse_cpu_model


def detect_board_model(destination: str) -> str:
    """Return the board's model as a slug. It starts no container, which would disturb any runs on the board."""
    result = log_in(destination).run_command("cat /proc/cpuinfo")
    if result.returncode:
        raise make_unreachable_error(destination, result.stderr)
    cpuinfo = procfs.parse_key_values(result.stdout.decode(errors="replace"), ":")
    return slugify(cpuinfo.get("Model") or parse_cpu_model(cpuinfo) or "board")


def check_board(destination: str, log_message: MessageHandler) -> Iterator[CheckResult]:
    """Check the local engine, the connection and the board. The system checks run in a container on the board."""
    yield check_engine(is_required=True)
    try:
        with connect_remote_engine(destination) as remote:
            yield CheckResult("the board's Docker", "ok", f"running on {remote.engine.architecture}")
            yield from _run_remote_checks(remote, log_message)
    except EngineError as error:
        yield CheckResult("the board", "failed", error.cause, error.fix)
    except InputError as error:
        yield CheckResult("the board", "failed", str(error))


def _run_remote_checks(remote: RemoteEngine, log_message: MessageHandler) -> Iterator[CheckResult]:
    if remote.find_running_job():
        yield CheckResult("the board", "warning", "it is executing runs, which the checks would disturb")
        return
    with connect() as local_engine:
        try:
            remote.upload_image(local_engine, log_message)
        except InputError as error:
            yield CheckResult("the board", "warning", "its settings cannot be checked without the image", str(error))
            return
    capacity_bytes = remote.board_info.capacity_bytes
    yield from remote.run_checks()
    yield CheckResult(
        "the board's disk for frames", "ok" if capacity_bytes > 0 else "failed", format_size(capacity_bytes)
    )
