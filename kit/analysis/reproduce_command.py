"""Builds the command that reproduces a bundle."""

import dataclasses
import shlex
from collections.abc import Iterable

from kit.analysis.suite_presentation import SuitePresentation
from kit.backends.registry import format_backend_arguments
from kit.base.units import format_size_argument
from kit.bundle.records import Bundle, filter_estimated_runs
from kit.bundle.selection import filter_bundle
from kit.data import lockfile
from kit.orchestration.options import DEFAULT_TIMEOUT_S, EMULATED_TIMEOUT_S, Options, format_flag


def format_repeated_option(flag: str, values: Iterable[object], default: Iterable[object] = ()) -> list[str]:
    """Return `flag` before each distinct one of `values`, or no arguments if the values equal `default`."""
    distinct_values = list(dict.fromkeys(values))
    return (
        []
        if distinct_values == list(default)
        else [argument for value in distinct_values for argument in (flag, str(value))]
    )


def build_reproduce_command(bundle: Bundle, suite: SuitePresentation) -> str | None:
    """Return the shell command that reproduces `bundle`, or None if `suite` cannot build one.

    A bundle stores no paths or secrets, so a directory or a user's file appears only by its base name.
    """
    if bundle.machine is None or bundle.software is None:
        return shlex.join(["kit", "import", "RESULTS_DIR", "--dataset", bundle.data.name, "--out", "BUNDLE"])
    if suite.build_command is None:
        return None
    measured_labels = [
        method.label for method in bundle.methods if method.origin != "imported" and not method.earlier_version_of
    ]
    machine = bundle.machine
    bundle = filter_bundle(bundle, measured_labels)
    settings = bundle.settings
    defaults = Options()
    sequence_names = [sequence.name for sequence in bundle.data.sequences]
    arguments = ["kit", *suite.build_command(bundle)]
    lock = lockfile.load_effective_lock()
    if bundle.data.name not in lock.datasets or set(lock.resolve_dataset(bundle.data.name)[1].sequences) != set(
        sequence_names
    ):
        arguments += format_repeated_option("-s", sequence_names)
    for flag, value, default in (
        ("--memory", format_size_argument(settings.memory_budget_bytes), defaults.memory),
        ("--swap", format_size_argument(settings.swap_bytes), defaults.swap),
        ("--timeout", settings.timeout_s, EMULATED_TIMEOUT_S if machine.emulated else DEFAULT_TIMEOUT_S),
        ("--jobs", settings.jobs, defaults.jobs),
        ("--repeat", settings.repeat, defaults.repeat),
        ("--seed", settings.seed, defaults.seed),
    ):
        arguments += format_repeated_option(flag, [value], [default])
    arguments += format_repeated_option("--scale", (method.scale for method in bundle.methods), defaults.scales)
    arguments += format_repeated_option("--threads", (method.threads for method in bundle.methods), defaults.threads)
    for option in dataclasses.fields(Options):
        if option.metadata.get("for_worker") and option.name in settings.options:
            flag = format_flag(option)
            arguments += [flag] if option.type is bool else [flag, str(settings.options[option.name])]
    arguments += format_backend_arguments(bundle)
    return shlex.join([*arguments, "--quick"] if filter_estimated_runs(bundle.runs) else arguments)
