"""Compares the speed, the memory and the rankings of the methods in two bundles."""

from dataclasses import dataclass

from kit.analysis.aggregation import aggregate_metric, estimate_ratio
from kit.analysis.diff.outputs import RunPairs
from kit.analysis.provenance import get_provenance
from kit.analysis.statistics import Estimate
from kit.analysis.summary import is_disturbed
from kit.bundle.records import Bundle
from kit.runner.metrics import INSTRUCTIONS, PEAK_MEMORY, Metric


@dataclass(frozen=True, kw_only=True)
class CostComparison:
    method: str
    runs: int
    speed_ratio: Estimate | None  # B's frame rate divided by A's
    instructions_ratio: Estimate | None  # B's count divided by A's; replaces `speed_ratio` if both have counts
    memory_ratio: Estimate | None  # B's highest peak memory divided by A's
    withheld: str | None  # the reason that speed cannot be compared


@dataclass(frozen=True, kw_only=True)
class RankingComparison:
    metric: str
    holds: bool  # whether both bundles rank the methods in the same order
    a: list[str]  # the method labels in bundle A, best first
    b: list[str]


def _find_speed_incompatibility(baseline: Bundle, candidate: Bundle, pairs: RunPairs) -> str | None:
    baseline_virtual_pi, candidate_virtual_pi = (
        bundle.machine and bundle.machine.virtual_pi for bundle in (baseline, candidate)
    )
    if baseline_virtual_pi and candidate_virtual_pi:
        # QEMU's patch releases only fix bugs, so the patch version is ignored.
        has_same_qemu = baseline_virtual_pi.qemu.split(".")[:2] == candidate_virtual_pi.qemu.split(".")[:2]
        return (
            "another kernel"
            if baseline_virtual_pi.kernel != candidate_virtual_pi.kernel
            else None
            if has_same_qemu
            else "another QEMU"
        )
    if baseline_virtual_pi or candidate_virtual_pi:
        return f"only {'A' if baseline_virtual_pi else 'B'} has instruction counts"
    if emulated_sides := [
        side for side, bundle in (("A", baseline), ("B", candidate)) if not get_provenance(bundle).has_valid_costs
    ]:
        return f"{' and '.join(emulated_sides)} emulated"
    disturbed_sides = [side for index, side in enumerate("AB") if any(is_disturbed(pair[index]) for pair in pairs)]
    return f"{' and '.join(disturbed_sides)} disturbed" if disturbed_sides else None


def compare_costs(baseline: Bundle, candidate: Bundle, pairs: RunPairs, speed_metric: Metric) -> CostComparison:
    baseline_runs, candidate_runs = map(list, zip(*pairs, strict=True))
    incompatibility = _find_speed_incompatibility(baseline, candidate, pairs)
    has_valid_costs = all(get_provenance(bundle).has_valid_costs for bundle in (baseline, candidate))
    return CostComparison(
        method=baseline_runs[0].key.method,
        runs=len(pairs),
        speed_ratio=None if incompatibility else estimate_ratio(speed_metric, baseline_runs, candidate_runs),
        instructions_ratio=None if incompatibility else estimate_ratio(INSTRUCTIONS, baseline_runs, candidate_runs),
        memory_ratio=estimate_ratio(PEAK_MEMORY, baseline_runs, candidate_runs) if has_valid_costs else None,
        withheld=incompatibility,
    )


def compare_ranking(
    name: str, finished_pairs: dict[str, RunPairs], metrics: dict[str, Metric]
) -> RankingComparison | None:
    """Compare the two bundles' rankings, on the sequences that every ranked method finished in both.

    `finished_pairs` and `metrics` are keyed by method label. Return None if there is no such sequence, or if fewer than
    two methods have a value.
    """

    def compute_score(label: str, side_index: int, sequences: set[str] | None = None) -> float | None:
        runs = [
            pair[side_index]
            for pair in finished_pairs[label]
            if sequences is None or pair[side_index].key.sequence in sequences
        ]
        value = aggregate_metric(metrics[label], runs)
        return value if value is None or metrics[label].better == "higher" else -value

    labels = [label for label in metrics if compute_score(label, 0) is not None and compute_score(label, 1) is not None]
    if len(labels) < 2:
        return None
    common_sequences = set.intersection(
        *({baseline_run.key.sequence for baseline_run, _ in finished_pairs[label]} for label in labels)
    )
    baseline_order, candidate_order = (
        sorted(labels, key=lambda label: -(compute_score(label, side_index, common_sequences) or 0))
        for side_index in (0, 1)
    )
    return (
        RankingComparison(metric=name, holds=baseline_order == candidate_order, a=baseline_order, b=candidate_order)
        if common_sequences
        else None
    )
