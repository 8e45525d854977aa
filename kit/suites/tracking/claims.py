"""Checks a bundle against the claims in the paper by Lehtola et al.

Only the paper's trackers, with the paper's parameters, are considered.
"""

from collections.abc import Iterator

import numpy as np

from kit.analysis.aggregation import aggregate_by_sequence
from kit.analysis.suite_presentation import Claim, SuitePresentation, format_ranked_values, sort_names_by_value
from kit.analysis.summary import MethodSummary, Summary, summarise
from kit.base.units import PI3_MEMORY_LIMIT_BYTES, format_size
from kit.bundle.reader import OpenBundle
from kit.bundle.records import Run
from kit.data import lockfile
from kit.suites.tracking.data.box_parser import has_area
from kit.suites.tracking.methods.catalogue import PAPER_TRACKERS
from kit.suites.tracking.metrics import compute_success_fractions
from kit.suites.tracking.protocols.registry import ONE_PASS
from kit.suites.tracking.scoring import (
    OVERLAP_THRESHOLDS,
    PAPER_FRAME_RULES,
    extract_trace_boxes,
    score_frames,
)

# The paper quantifies neither "near real time" nor how close two results must be, so the kit chose these values.
NEAR_REAL_TIME_FPS = 10
FRACTION_TOLERANCE = 0.05
MIN_RECOVERY_OVERLAP = 0.5
ORIGINAL_AUC = {"mil": 0.362, "tld": 0.437}  # of the trackers' original implementations, not OpenCV's
SummariesByTracker = dict[str, MethodSummary]


def evaluate_tracking_claims(bundle: OpenBundle, suite: SuitePresentation) -> list[Claim]:
    summary = summarise(bundle.record, suite, next(iter(suite.rules)))
    built_in_rows = {row.method.label: row for row in summary.methods if row.method.origin == "built_in"}
    rows = {
        name: row
        for name in (PAPER_TRACKERS if bundle.record.settings.protocol == ONE_PASS.name else ())
        if (row := built_in_rows.get(name)) and row.values["jaccard"] is not None
    }
    data_mismatch = _find_data_incompatibility(summary)
    hardware_mismatch = None if _is_measured_on_pi3(summary) else "emulated" if summary.is_emulated else "not a Pi 3"
    return [
        *_evaluate_speed_claims(summary, rows, "; ".join(filter(None, (data_mismatch, hardware_mismatch))) or None),
        *_evaluate_accuracy_claims(rows, data_mismatch),
        *_evaluate_behaviour_claims(bundle, summary, rows, data_mismatch),
        _evaluate_goturn_claim(summary, built_in_rows.get("goturn"), hardware_mismatch),
    ]


def _find_data_incompatibility(summary: Summary) -> str | None:
    """Describe how the summary's sequences differ from OTB-100, or return None if they are the same."""
    otb_digests = {
        sequence.truth_digest for sequence in lockfile.load_effective_lock().datasets["otb100"].sequences.values()
    }
    digests = {
        sequence.truth_digest for sequence in summary.bundle.data.sequences if sequence.name in summary.sequences
    }
    if digests == otb_digests:
        return None
    return f"{len(digests & otb_digests)} of OTB-100's sequences" + (" and others" if digests - otb_digests else "")


def _is_measured_on_pi3(summary: Summary) -> bool:
    machine = summary.bundle.machine
    return bool(machine and not machine.emulated and "Raspberry Pi 3" in (machine.board or ""))


def _collect_metric_values(rows: SummariesByTracker, metric: str) -> dict[str, float]:
    return {name: value for name, row in rows.items() if (value := row.values[metric]) is not None}


def _describe_missing_trackers(values: dict[str, float], required: tuple[str, ...] = PAPER_TRACKERS) -> str | None:
    missing_names = [name for name in required if name not in values]
    return f"needs complete one-pass runs of {', '.join(missing_names)}" if missing_names else None


def _evaluate_speed_claims(summary: Summary, rows: SummariesByTracker, incompatibility: str | None) -> Iterator[Claim]:
    provenance = summary.provenance
    fps = _collect_metric_values(
        {name: row for name, row in rows.items() if row.are_all_runs_ok}, provenance.unit.rate_metric.name
    )
    if not incompatibility and any(row.disturbed_run_count for row in rows.values()):
        incompatibility = "disturbed runs"
    if not incompatibility and any(row.provenance.is_estimated for row in rows.values()):
        incompatibility = "speeds estimated by --quick"
    missing_note = _describe_missing_trackers(fps)
    evidence = missing_note or f"FPS{' at most' if provenance.is_bound else ''}: {format_ranked_values(fps, ',.1f')}"
    is_usable = not missing_note and provenance.has_valid_costs
    yield Claim(
        "MedianFlow is fastest, then KCF, then Boosting; MIL and TLD are slowest.",
        sort_names_by_value(fps)[:3] == ["medianflow", "kcf", "boosting"] if is_usable else None,
        evidence,
        incompatibility,
    )
    real_time_trackers = {name for name in fps if fps[name] >= NEAR_REAL_TIME_FPS}
    yield Claim(
        f"On the Pi only MedianFlow and KCF are near real time (taken as {NEAR_REAL_TIME_FPS} FPS).",
        real_time_trackers == {"medianflow", "kcf"} if is_usable and _is_measured_on_pi3(summary) else None,
        evidence,
        incompatibility,
    )
    yield Claim(
        "With four times the speed, MIL and TLD would still trail KCF and MedianFlow.",
        4 * max(fps["mil"], fps["tld"]) < min(fps["kcf"], fps["medianflow"]) if is_usable else None,
        evidence,
        incompatibility,
    )


def _evaluate_accuracy_claims(rows: SummariesByTracker, incompatibility: str | None) -> Iterator[Claim]:
    jaccard = _collect_metric_values(rows, "jaccard")
    missing_note = _describe_missing_trackers(jaccard)
    ranking = sort_names_by_value(jaccard)
    yield Claim(
        "KCF is the most accurate, and MedianFlow the least.",
        None if missing_note else (ranking[0], ranking[-1]) == ("kcf", "medianflow"),
        missing_note or f"Jaccard: {format_ranked_values(jaccard)}",
        incompatibility,
    )

    text = f"51% of KCF's frames have a Jaccard index above 0.4 (taken as within {100 * FRACTION_TOLERANCE:g} points)."
    if "kcf" in rows:
        fraction = np.interp(0.4, OVERLAP_THRESHOLDS, compute_success_fractions(rows["kcf"].runs, "paper"))
        yield Claim(text, bool(abs(fraction - 0.51) <= FRACTION_TOLERANCE), f"{fraction:.1%}", incompatibility)
    else:
        yield Claim(text, None, _describe_missing_trackers({}, ("kcf",)) or "")

    auc = _collect_metric_values(rows, "auc")
    missing_auc_note = _describe_missing_trackers(auc, tuple(ORIGINAL_AUC))
    yield Claim(
        "OpenCV's MIL and TLD are below the originals' AUC of 0.362 and 0.437.",
        None if missing_auc_note else all(auc[name] < original for name, original in ORIGINAL_AUC.items()),
        missing_auc_note or f"AUC: {format_ranked_values({name: auc[name] for name in ORIGINAL_AUC})}",
        incompatibility,
    )
    yield Claim(
        "Mean Jaccard ranks the trackers as AUC does.",
        None if missing_note else ranking == sort_names_by_value(auc),
        missing_note or f"AUC: {format_ranked_values(auc)}",
        incompatibility,
    )


def _has_recovered(bundle: OpenBundle, run: Run) -> bool:
    """Return whether the overlap exceeds MIN_RECOVERY_OVERLAP after the first frame that `run` reports as lost."""
    boxes = extract_trace_boxes(bundle.trace(run))
    scores = score_frames(boxes, bundle.get_run_truth(run.key), PAPER_FRAME_RULES)
    return bool((scores.overlap[scores.frame_indices > has_area(boxes).argmin()] > MIN_RECOVERY_OVERLAP).any())


def _evaluate_behaviour_claims(
    bundle: OpenBundle, summary: Summary, rows: SummariesByTracker, incompatibility: str | None
) -> Iterator[Claim]:
    """Yield the claims about tracker behaviour. One counter-example refutes such a claim, on any dataset."""

    def sum_measure(name: str, measure: str) -> float:
        return sum(run.measures.get(measure) or 0 for run in rows[name].runs)

    enlarged_counts = {name: sum_measure(name, "grown_frames") for name in rows}
    resizing_trackers = {name for name, count in enlarged_counts.items() if count}
    missing_note = _describe_missing_trackers(enlarged_counts)
    yield Claim(
        "Only MedianFlow and TLD change the box's size.",
        None if missing_note else resizing_trackers == {"medianflow", "tld"},
        missing_note or f"Frames with a box larger than the first: {format_ranked_values(enlarged_counts, ',.0f')}",
        None if resizing_trackers - {"medianflow", "tld"} else incompatibility,
    )

    scores = {name: aggregate_by_sequence(summary.rules.get_metric("jaccard"), row.runs) for name, row in rows.items()}
    football_scores = {name: scores[name]["Football1"] for name in scores if "Football1" in scores[name]}
    is_complete = not _describe_missing_trackers(football_scores)
    yield Claim(
        "MedianFlow is the best on Football1.",
        sort_names_by_value(football_scores)[0] == "medianflow" if is_complete else None,
        f"Jaccard: {format_ranked_values(football_scores)}" if is_complete else "needs all five trackers on Football1",
    )

    text = "MedianFlow never recovers once lost."
    if "medianflow" in rows:
        lost_runs = [run for run in rows["medianflow"].runs if run.status == "ok" and run.measures.get("lost_frames")]
        recovery_count = sum(_has_recovered(bundle, run) for run in lost_runs)
        yield Claim(
            text,
            not recovery_count if lost_runs else None,
            f"It reported a loss in {len(lost_runs)} runs, "
            f"and later overlapped by over {MIN_RECOVERY_OVERLAP} in {recovery_count}.",
            None if recovery_count else incompatibility,
        )
    else:
        yield Claim(text, None, _describe_missing_trackers({}, ("medianflow",)) or "")

    lost_count = sum_measure("tld", "lost_frames") if "tld" in rows else None
    yield Claim(
        "TLD always reports a detection.",
        None if lost_count is None else not lost_count,
        "needs tld" if lost_count is None else f"{lost_count:,.0f} of {sum_measure('tld', 'updates'):,.0f} frames lost",
        None if lost_count else incompatibility,
    )


def _evaluate_goturn_claim(summary: Summary, row: MethodSummary | None, incompatibility: str | None) -> Claim:
    text = "GOTURN runs out of memory on the Pi while initialising."
    if not (row and row.runs) or summary.bundle.settings.memory_budget_bytes != PI3_MEMORY_LIMIT_BYTES:
        return Claim(text, None, f"needs goturn under a memory limit of {format_size(PI3_MEMORY_LIMIT_BYTES)}")
    run = row.runs[0]
    phase = run.failure.phase if run.failure else None
    evidence = run.status + (f" in {phase}" if phase else "") + f", at {format_size(run.peak_memory_bytes or 0)}"
    return Claim(
        text,
        run.status == "out_of_memory" and phase in ("load", "init"),
        evidence + (", with stand-in weights" if row.provenance.is_stand_in else ""),
        incompatibility,
    )
