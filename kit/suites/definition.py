"""The interface that a package implements to provide a suite."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kit.analysis.suite_presentation import SuitePresentation
from kit.data.discovery import Layouts
from kit.runner.suite_interface import ResolvedMethod


@dataclass(frozen=True, kw_only=True)
class SuiteDefinition:
    layouts: Layouts  # the directory layouts of the suite's datasets, and the suite's name
    default_protocol: str
    build_presentation: Callable[[str], SuitePresentation]  # takes a protocol name
    resolve_method: Callable[[str], ResolvedMethod]  # takes a method spec, as typed on the command line
    # Expands a group name to the specs of its methods. Any other spec expands to itself.
    expand_spec: Callable[[str], Iterable[str]] = lambda spec: (spec,)
