"""The arguments, options and option groups that several commands share."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from kit.base.errors import InputError
from kit.orchestration.options import Options, format_flag

BundlePath = Annotated[Path, Argument(metavar="BUNDLE", help="A bundle's directory, or its archive from `kit pack`.")]
BundlePaths = Annotated[
    list[Path], Argument(metavar="BUNDLE...", help="Bundle directories, or archives from `kit pack`.")
]
Scoring = Annotated[
    str | None,
    Option(metavar="RULES", help="paper, otb, lasot, got10k, long-term or vot. [default: paper; imported: their own]"),
]
Sequences = Annotated[list[str] | None, Option("--sequence", "-s", help="Only this sequence. Repeatable.")]

Dataset = Annotated[str, Argument(metavar="DATASET", help="A name from `kit data list`, or a directory.")]
Methods = Annotated[list[str] | None, Option("--tracker", "-t", help="Only the method with this label. Repeatable.")]
TableFormat = Annotated[
    Literal["table", "csv", "json", "markdown", "latex"], Option("--format", help="CSV and JSON have every measure.")
]

ReportFlag = Annotated[
    bool, Option("--report", help="End with the recommendation, and write a report next to the bundle.")
]
FrameSourceDataset = Annotated[
    str | None,
    Option("--dataset", metavar="DATASET", help="The directory of the frames, if it is not a named dataset."),
]
OutputBundle = Annotated[Path, Option(metavar="BUNDLE", help="The bundle to write.")]
OutputDataset = Annotated[Path, Option(metavar="DIR", help="The dataset to write.")]


def parse_numbers(text: str, count: int, option: str) -> list[float]:
    """Parse `count` numbers from `text`, such as 10,20,30,40 or 640x480. An error names `option`."""
    parts = re.split(r"[,x]", text)
    if len(parts) != count or not all(re.fullmatch(r" *-?\d{1,9}(\.\d+)?(e-\d+)? *", part) for part in parts):
        raise InputError(f"{option} {text} is not {count} numbers. Separate them with commas.")
    return [float(part) for part in parts]


Command = Callable[..., None]


def add_option_group(
    parameter_name: str, flags: dict[str, tuple[Any, Any]], build_value: Callable[..., Any]
) -> Callable[[Command], Command]:
    """Return a decorator that adds `flags`, a map from name to (annotation, default), to a command's options.

    The command receives `build_value(**flag_values)` as its keyword argument `parameter_name`.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def invoke_command(**values: Any) -> None:
            group_value = build_value(**{name: values.pop(name) for name in flags})
            command(**values, **{parameter_name: group_value})

        signature = inspect.signature(command)
        parameters = [parameter for parameter in signature.parameters.values() if parameter.name != parameter_name]
        parameters += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
            for name, (annotation, default) in flags.items()
        ]
        invoke_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        invoke_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return invoke_command

    return decorate


# Maps each `Options` field type that Typer does not support (a union or a `Sequence`) to one that it does.
_COMMAND_LINE_TYPES: dict[Any, Any] = {
    str | Path | None: Path | None,
    int | Literal["auto"]: str,
    Sequence[float]: list[float],
    Sequence[int]: list[int],
    Sequence[str]: list[str],
}
_RUN_FLAGS = {
    option.name: (
        Annotated[
            _COMMAND_LINE_TYPES.get(option.type, option.type),
            Option(format_flag(option), metavar=option.metadata["metavar"], help=option.metadata["help"]),
        ],
        option.default,
    )
    for option in dataclasses.fields(Options)
}


def _parse_run_options(jobs: Any, **options: Any) -> Options:
    return Options(jobs=int(jobs) if jobs.isdecimal() else jobs, **options)


add_run_options = add_option_group("options", _RUN_FLAGS, _parse_run_options)


def _define_flag(value_type: Any, metavar: str, help_text: str, default: str | None = None) -> tuple[Any, Any]:
    return Annotated[value_type, Option(metavar=metavar, help=help_text)], default


_CONSTRAINT_FLAGS = {
    "min_fps": _define_flag(float | None, "F", "The required frame rate, including decoding."),
    "capture_ms": _define_flag(float | None, "MS", "The time to capture one frame. [default: the decoding time]"),
    "min_spare": _define_flag(float | None, "0.5", "The fraction of each frame's time to leave for other work."),
    "max_p99": _define_flag(float | None, "MS", "The limit on the 99th percentile of update latency."),
    "max_memory": _define_flag(str, "SIZE", "The limit on peak memory, such as 200M.", default="none"),
    "max_instructions": _define_flag(str | None, "20M", "The limit on instructions per update, on the virtual Pi."),
    "min_accuracy": _define_flag(float | None, "0.5", "The lowest acceptable score."),
    "metric": _define_flag(str | None, "NAME", "The score to rank by, such as precision."),
}
add_constraint_options = add_option_group("constraints", _CONSTRAINT_FLAGS, dict)
