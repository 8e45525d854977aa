"""Show progress as a bar if standard error is a terminal, and as plain lines otherwise."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich import progress as rich_progress
from rich.console import Console
from rich.table import Column
from rich.text import Text

from kit.base.text import replace_control_characters
from kit.base.units import format_duration
from kit.cli.output import log_message
from kit.runner.job import Event, EventHandler, Message, Progress, RunFinished


@contextmanager
def _open_progress_bar(auto_refresh: bool) -> Iterator[rich_progress.Progress]:
    description_column = rich_progress.TextColumn(
        "{task.description}", markup=False, table_column=Column(ratio=1, no_wrap=True)
    )
    columns = (
        rich_progress.BarColumn(16),
        rich_progress.TextColumn("{task.fields[status]}", markup=False),
        description_column,
    )
    bar = rich_progress.Progress(
        *columns, console=Console(stderr=True), auto_refresh=auto_refresh, transient=True, expand=True
    )
    bar.add_task("", total=None, status="")
    bar.start()
    try:
        yield bar
    finally:
        with suppress(OSError):
            bar.stop()


def _format_remaining_time(progress: Progress | None) -> str:
    return f", {format_duration(progress.remaining_s)} left" if progress and progress.remaining_s else ""


@contextmanager
def show_run_progress() -> Iterator[EventHandler]:
    latest_progress: Progress | None = None

    def log_event(event: Event) -> None:
        nonlocal latest_progress
        if isinstance(event, Progress):
            latest_progress = event
        elif isinstance(event, RunFinished):
            remaining_time = _format_remaining_time(latest_progress) if event.runs_done < event.runs_total else ""
            log_message(f"[{event.runs_done}/{event.runs_total}{remaining_time}] {event.text}")
        else:
            log_message(event.text)

    if not sys.stderr.isatty():
        yield log_event
        return
    # The bar is redrawn only on an event, because a refresh thread would compete with the runs for the CPU.
    with _open_progress_bar(auto_refresh=False) as bar:

        def update_bar(event: Event) -> None:
            with suppress(OSError):
                if isinstance(event, Progress):
                    status = f"{event.runs_done}/{event.runs_total}{_format_remaining_time(event)}"
                    running = replace_control_characters("; ".join(event.running))
                    bar.update(
                        bar.task_ids[0], total=1, completed=event.completed_fraction, description=running, status=status
                    )
                    bar.refresh()
                elif isinstance(event, Message):
                    bar.console.print(Text(replace_control_characters(event.text)))

        yield update_bar


@contextmanager
def show_item_progress() -> Iterator[Callable[[str, int, int | None], None]]:
    """Yield a callback of (label, completed, total) for downloads and other work on one item at a time."""
    logged_labels = set()

    def log_item(label: str, _completed: int, _total: int | None) -> None:
        if label not in logged_labels:
            logged_labels.add(label)
            log_message(f"Working on {label}")

    if not sys.stderr.isatty():
        yield log_item
        return
    with _open_progress_bar(auto_refresh=True) as bar:

        def update_bar(label: str, completed: int, total: int | None) -> None:
            status = f"{completed / total:.0%}" if total else f"{completed:,}"
            bar.update(
                bar.task_ids[0],
                total=total,
                completed=completed,
                description=replace_control_characters(label),
                status=status,
            )

        yield update_bar
