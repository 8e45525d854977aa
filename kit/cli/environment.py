"""The commands that inspect this installation or manage a board: `list`, `doctor` and `board`."""

from typing import Annotated, Literal

import typer

from kit.backends.registry import select_backend
from kit.backends.spec import Flavour
from kit.cli.output import log_message, print_tables

board_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Manage a board that `--on` has used.")
Destination = Annotated[str, typer.Argument(metavar="USER@HOST")]


def list_methods() -> None:
    """Show the methods, their parameters, and whether they can run here."""
    from kit.suites.features.list_tables import build_feature_tables
    from kit.suites.tracking.list_tables import build_tracking_tables

    print_tables([*build_tracking_tables(), *build_feature_tables()])


def run_doctor(
    docker: Annotated[Literal["amd64", "arm64"] | None, typer.Option(help="Check for a run in this image.")] = None,
    on: Annotated[str | None, typer.Option(metavar="BOARD", help="Check USER@HOST, or virtual-pi.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only problems, to standard error.")] = False,
) -> None:
    """Check this machine, and print the fix for each problem."""
    from kit.backends.system_checks import check_opencv_build, check_opencv_wheels
    from kit.suites.tracking.methods.selfcheck import list_missing_trackers

    backend = select_backend(on=(on,) if on else (), docker=docker)
    check_results = list(backend.run_checks(log_message))
    if backend.uses_host_opencv:
        check_results += [check_opencv_wheels(), check_opencv_build(list_missing_trackers)]
    for result in check_results:
        if not (quiet and result.level == "ok"):
            fix = f"\n{'':8} Fix: {result.fix}" if result.fix else ""
            (log_message if quiet else print)(f"{result.level:8} {result.check}: {result.detail}{fix}")
    if any(result.level == "failed" for result in check_results):
        raise typer.Exit(1)


@board_app.command()
def ship(
    destination: Destination,
    ssh_flags: Annotated[list[str] | None, typer.Argument(metavar="[-- SSH_FLAGS]", help="Options for ssh.")] = None,
    flavour: Annotated[Flavour, typer.Option(help="The image's OpenCV build.")] = "stock",
) -> None:
    """Send the arm64 image, unless the board has it already."""
    from kit.backends.docker.engine import connect
    from kit.backends.ssh.remote_engine import connect_remote_engine

    with (
        connect() as local_engine,
        connect_remote_engine(destination, ssh_flags or (), flavour=flavour, architecture="arm64") as remote_engine,
    ):
        remote_engine.upload_image(local_engine, log_message)
    print(f"{remote_engine.tag} is on {destination}.")


@board_app.command()
def stop(destination: Destination) -> None:
    """Stop the runs on the board. Finished runs are kept, and the same `kit run` resumes."""
    from kit.backends.ssh.remote_engine import connect_remote_engine

    with connect_remote_engine(destination) as remote_engine:
        log_message("Stopped." if remote_engine.stop_job() else "Nothing was running.")


@board_app.command()
def clean(destination: Destination) -> None:
    """Remove the kit's images, cached frames and container from the board, with any uncollected runs."""
    from kit.backends.ssh.remote_engine import connect_remote_engine

    with connect_remote_engine(destination) as remote_engine:
        remote_engine.remove_all_resources()
    log_message(f"Removed the kit's images, cached frames and container from {destination}.")
