"""The entry point. Each command imports its implementation only when it runs, so that `kit --help` is fast."""

import errno
import io
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

import kit
from kit.base.errors import KitError, convert_os_error
from kit.base.limits import IMAGE_LIMIT_ENVIRONMENT
from kit.cli import benchmark, bundle, data, environment, live
from kit.cli.output import enable_verbose_log, log_message

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
COMMANDS: dict[str, Callable[..., None]] = {
    "run": benchmark.run_tracking_command,
    "features": benchmark.run_features_command,
    "show": bundle.show_results,
    "validate": bundle.validate_bundle,
    "diff": bundle.diff_bundles,
    "recommend": bundle.recommend_method,
    "report": bundle.report_results,
    "pack": bundle.pack_bundles,
    "merge": bundle.merge_bundles,
    "import": bundle.import_results,
    "export": bundle.export_results,
    "live": live.track_live,
    "list": environment.list_methods,
    "doctor": environment.run_doctor,
}
for name, command in COMMANDS.items():
    app.command(name)(command)
app.add_typer(data.app, name="data")
app.add_typer(environment.board_app, name="board")


def _add_option_recursively(group: Any, option: Any) -> None:
    """Add `option` to every command below `group`, so that it may appear anywhere on the command line."""
    for command in getattr(group, "commands", {}).values():
        command.params.append(option)
        _add_option_recursively(command, option)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"tracker-kit {kit.__version__}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
    _verbose: Annotated[
        bool,
        typer.Option(
            "--verbose",
            callback=enable_verbose_log,
            is_eager=True,
            expose_value=False,
            help="Log each step, and the traceback of an error, to standard error.",
        ),
    ] = False,
) -> None:
    """Benchmark visual trackers and features, to choose one for a Raspberry Pi."""


def _redirect_closed_terminal(*_signal_arguments: object) -> None:
    """Discard output if the terminal has closed, so that a command survives an SSH disconnection."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError as error:
            if error.errno == errno.EIO:
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def main() -> None:
    # NumPy's idle BLAS threads would spin on the measured CPU.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ.update(IMAGE_LIMIT_ENVIRONMENT)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, _redirect_closed_terminal)
        _redirect_closed_terminal()  # `make` may start this process after the terminal has closed.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A name may have characters that the terminal cannot encode.
    try:
        try:
            root_command = typer.main.get_command(app)
            _add_option_recursively(
                root_command, next(option for option in root_command.params if "--verbose" in option.opts)
            )
            root_command(prog_name="kit")
        finally:
            sys.stdout.flush()  # Flush now, so that a failed write is reported by the handler below.
    except (KitError, OSError) as raised_error:
        error = convert_os_error(raised_error) if isinstance(raised_error, OSError) else raised_error
        logging.getLogger(__name__).debug("The command failed.", exc_info=True)
        log_message(f"Error: {error}")
        sys.exit(error.exit_code)
