"""The inputs that the report's plots and tables share: a bundle, its recommendation and the series styles."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from kit.analysis import caveats
from kit.analysis.recommend import Recommendation
from kit.analysis.report.style import SeriesStyle, truncate_label
from kit.analysis.summary import MethodSummary, Summary
from kit.bundle.reader import OpenBundle
from kit.runner.metrics import INSTRUCTIONS

MAX_SERIES = 12


@dataclass(frozen=True, kw_only=True)
class DetailOptions:
    """Selects the sequences that a report shows step by step, and the dataset that holds their frames."""

    sequences: Collection[str] = ()  # by default, the suite chooses
    dataset: str | None = None  # by default, the named dataset that the bundle records
    with_frames: bool = True


@dataclass(frozen=True, kw_only=True)
class ReportContext:
    bundle: OpenBundle
    recommendation: Recommendation
    series_styles: dict[str, SeriesStyle]
    detail: DetailOptions

    @property
    def summary(self) -> Summary:
        return self.recommendation.summary

    @property
    def figure_footer(self) -> str:
        suffix = (
            "; ! marks disturbed timings"
            if any(method_summary.disturbed_run_count for method_summary in self.summary.methods)
            else ""
        )
        return f"{caveats.format_title(self.summary)}; {self.summary.scoring} scoring{suffix}"

    def list_methods_with_metric(self, metric_name: str) -> list[MethodSummary]:
        """Return the methods that have a value for `metric_name`, the most accurate first."""
        method_summaries = (
            method_summary
            for method_summary in self.summary.methods
            if method_summary.values.get(metric_name) is not None
        )
        return sorted(
            method_summaries,
            key=lambda method_summary: -(method_summary.values[self.recommendation.accuracy_metric.name] or 0),
        )

    def select_top_methods(self, metric_name: str) -> list[MethodSummary]:
        """Return at most `MAX_SERIES` methods from `list_methods_with_metric`, with priority for the choice."""
        method_summaries = self.list_methods_with_metric(metric_name)
        selected = sorted(
            method_summaries, key=lambda method_summary: method_summary.method.label != self.recommendation.choice
        )[:MAX_SERIES]
        return [
            method_summary
            for method_summary in method_summaries
            if any(method_summary is selected_summary for selected_summary in selected)
        ]

    def format_truncation_note(self, metric_name: str) -> str:
        """Return a sentence for a caption if `select_top_methods` omits any method, or else an empty string."""
        count = len(self.list_methods_with_metric(metric_name))
        return f" These are the top {MAX_SERIES} of {count} methods." if count > MAX_SERIES else ""

    @cached_property
    def _common_label_prefix(self) -> str:
        """The method name that all labels start with in a parameter sweep, or else an empty string."""
        prefixes = {"".join(method_summary.method.label.partition(":")[:2]) for method_summary in self.summary.methods}
        return prefixes.pop() if len(prefixes) == 1 and len(self.summary.methods) > 1 else ""

    def get_series_style(self, method_summary: MethodSummary) -> SeriesStyle:
        return self.series_styles[method_summary.method.label]

    def format_label(self, method_summary: MethodSummary) -> str:
        """Return the method's label for a plot, with its count of finished runs if any run failed."""
        coverage = (
            f" ({method_summary.ok_run_count}/{len(method_summary.runs)} ok)" if method_summary.failure_counts else ""
        )
        return (
            truncate_label(method_summary.method.label.removeprefix(self._common_label_prefix))
            + ("!" if method_summary.disturbed_run_count else "")
            + coverage
        )

    @property
    def speed_axis_label(self) -> str:
        return (
            "Millions of instructions per update"
            if self.summary.provenance.has_counts
            else self.add_emulation_suffix("FPS")
        )

    def get_display_speed(self, method_summary: MethodSummary) -> float:
        """Return the method's speed in the unit of `speed_axis_label`."""
        return (
            (method_summary.values[INSTRUCTIONS.name] or 0) / 1e6
            if INSTRUCTIONS.name in method_summary.values
            else method_summary.frame_rate or 0
        )

    def add_emulation_suffix(self, axis_label: str) -> str:
        return self.summary.provenance.format_label(axis_label)
