"""The interface through which the tables, the diff and the report use a suite without depending on it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from kit.base.errors import build_unknown_name_error
from kit.bundle.reader import OpenBundle
from kit.bundle.records import Bundle, Method, Run
from kit.runner.metrics import ScoringRules
from kit.runner.suite_interface import Suite


@dataclass(frozen=True)
class Claim:
    text: str  # a statement from the suite's paper
    agrees: bool | None  # whether the bundle's results agree with the claim; None if it has no relevant results
    figures: str  # the measured values that support or contradict the claim, as text
    obstacle: str | None = None  # how the bundle's configuration differs from the paper's

    @property
    def conclusion(self) -> Literal["holds", "does not hold", "cannot be judged"]:
        if self.agrees is None or self.obstacle:
            return "cannot be judged"
        return "holds" if self.agrees else "does not hold"


def sort_names_by_value(values: dict[str, float]) -> list[str]:
    return sorted(values, key=values.__getitem__, reverse=True)


def format_ranked_values(values: dict[str, float], format_spec: str = ".3f") -> str:
    return ", ".join(f"{name} {values[name]:{format_spec}}" for name in sort_names_by_value(values))


@dataclass(frozen=True, kw_only=True)
class SuitePresentation(Suite):
    step_name: str = "step"  # the word for one row of a trace
    protocol_title: str | None = None  # for titles, if the protocol is not the default
    # Whether the method's output is bit-identical in any two Docker images with the `exact` flavour of OpenCV.
    is_bit_reproducible: Callable[[Method], bool] = lambda _method: False
    # Whether the method's output depends on timing, so that two runs with the same input may differ.
    is_timing_dependent: Callable[[Method], bool] = lambda _method: False
    was_tuned_on: Callable[[Run], bool] = lambda _run: False  # whether the method was tuned on the run's sequence
    # Returns the arguments of `kit` that measure a bundle's methods again, without the options common to all suites.
    build_command: Callable[[Bundle], list[str]] | None = None
    get_default_scoring: Callable[[Bundle], str | None] = lambda _bundle: None  # None selects the first of `rules`
    list_notes: Callable[[Bundle], Iterable[str]] = lambda _bundle: ()  # printed under every table
    evaluate_claims: Callable[[OpenBundle, "SuitePresentation"], list[Claim]] = lambda _bundle, _suite: []
    # The `module:function` that yields `Plot`s from a `ReportContext`. The module loads Matplotlib, so it is
    # imported only when a report is built.
    draw_plots: str | None = None  # None selects `draw_common_plots`
    attribute_names: Mapping[str, str] = field(default_factory=dict)  # full names, by abbreviation
    methods_with_fixed_colours: tuple[str, ...] = ()

    def resolve_scoring(self, scoring: str | None, bundle: Bundle) -> tuple[str, ScoringRules]:
        """Return the name and the rules of `scoring`, or of the default scoring for `bundle` if `scoring` is None."""
        default = self.get_default_scoring(bundle)
        name = scoring or (default if default and default in self.rules else next(iter(self.rules)))
        if name not in self.rules:
            raise build_unknown_name_error(
                f"scoring for the {self.name} suite's {bundle.settings.protocol} protocol", name, self.rules
            )
        return name, self.rules[name]
