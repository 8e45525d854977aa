"""Compute a run's scores from its trace. Tables, plots and `kit diff` read only the scores computed here."""

import dataclasses
import math

import numpy as np
from msgspec.structs import replace

from kit.base.errors import CheckError
from kit.base.files import compute_digest
from kit.bundle.reader import OpenBundle
from kit.bundle.records import Run, RunKey
from kit.bundle.trace import RESTORE_HINT, Trace, build_trace_file_name
from kit.runner.metrics import Scores, has_instruction_counts, map_instruction_columns
from kit.runner.suite_interface import ScoringContext, Suite


def compute_scores(suite: Suite, trace: Trace, context: ScoringContext) -> Scores:
    """Score `trace`. Each measure is a Python float, or None in place of NaN."""
    if has_instruction_counts(trace) and suite.score_counts:
        untimed_trace = dataclasses.replace(
            trace, timings=dict.fromkeys(suite.timing_columns, np.full(trace.step_count, np.nan))
        )
        untimed_scores = suite.score(untimed_trace, context)
        instruction_scores = suite.score_counts(trace, context)
        scores = Scores(
            untimed_scores.measures | instruction_scores.measures,
            untimed_scores.histograms | instruction_scores.histograms,
        )
    else:
        scores = suite.score(trace, context)
    measures = {
        name: None if value is None or math.isnan(value) else float(value) for name, value in scores.measures.items()
    }
    return Scores(measures, scores.histograms)


def build_scored_run(suite: Suite, key: RunKey, trace: Trace, encoded_trace: bytes, context: ScoringContext) -> Run:
    """Return the record of a run without any details of its process. `encoded_trace` is the trace file's content."""
    scores = compute_scores(suite, trace, context)
    digest = compute_digest(encoded_trace)
    return Run(
        key=key,
        status="ok",
        frames=trace.step_count,
        measures=scores.measures,
        histograms=scores.histograms,
        scoring_version=suite.scoring_version,
        trace_digest=trace.compute_output_digest(),
        trace_file=build_trace_file_name(key, digest),
        trace_file_digest=digest,
    )


def build_scoring_context(bundle: OpenBundle, key: RunKey, step_count: int | None = None) -> ScoringContext:
    """Return the context for scoring the run `key`. For a prefix run, `step_count` truncates the ground truth."""
    return ScoringContext(
        truth=bundle.get_run_truth(key)[:step_count],
        method=next(method for method in bundle.record.methods if method.label == key.method),
        sequence=bundle.sequences[key.sequence],
        settings=bundle.record.settings,
    )


def rescore_run(suite: Suite, bundle: OpenBundle, run: Run, trace: Trace, is_prefix_run: bool = False) -> Scores:
    timing_columns = (
        map_instruction_columns(suite.timing_columns) if has_instruction_counts(trace) else suite.timing_columns
    )
    if set(trace.output) != set(suite.output_columns) or set(trace.timings) != set(timing_columns):
        raise CheckError(f"{bundle.path / run.trace_file} does not have its suite's columns. {RESTORE_HINT}")
    return compute_scores(
        suite, trace, build_scoring_context(bundle, run.key, trace.step_count if is_prefix_run else None)
    )


def rescore_outdated_runs(bundle: OpenBundle, suite: Suite) -> OpenBundle:
    """Return a copy of `bundle` in which runs are rescored from their traces, without writing any file.

    Only the runs whose `scoring_version` differs from that of `suite` are rescored.
    """

    def update_scores(run: Run, is_prefix_run: bool = False) -> Run:
        if run.scoring_version == suite.scoring_version:
            return run
        scores = rescore_run(suite, bundle, run, bundle.trace(run), is_prefix_run)
        return replace(
            run, measures=scores.measures, histograms=scores.histograms, scoring_version=suite.scoring_version
        )

    record = bundle.record
    quick = record.quick and replace(
        record.quick,
        stretches=[update_scores(run, is_prefix_run=True) for run in record.quick.stretches],
        local_runs=list(map(update_scores, record.quick.local_runs)),
    )
    return dataclasses.replace(bundle, record=replace(record, runs=list(map(update_scores, record.runs)), quick=quick))
