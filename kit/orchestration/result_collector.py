"""Score the results that a backend reports, and store them as runs in the bundle."""

import logging
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from kit.backends.interface import Session
from kit.base.errors import CheckError, format_truncated_list
from kit.bundle.records import Bundle, Failure, Invocation, Run, RunKey, RunLabels
from kit.bundle.trace import Trace, decode_trace
from kit.bundle.writer import BundleWriter
from kit.data.verify import require_unchanged_frames
from kit.orchestration.method_matching import RequestedMethod
from kit.orchestration.redaction import redact_failure_cause
from kit.runner.job import BackendEvent, EventHandler, Job, Message, Progress, RunFinished, RunResult
from kit.runner.scoring import build_scored_run
from kit.runner.suite_interface import ScoringContext, Suite

logger = logging.getLogger(__name__)


class ResultCollector:
    """Handles a backend's events. It reports a finished run to the user only after the run is stored."""

    def __init__(
        self,
        *,
        job: Job,
        suite: Suite,
        header: Bundle,
        record: Bundle,
        writer: BundleWriter,
        requested: Mapping[str, RequestedMethod],
        labels: Mapping[str, str],
        emit_event: EventHandler,
    ) -> None:
        """`header` describes this command and `record` the entire bundle. `labels` maps job labels to bundle labels."""
        assert header.machine
        assert header.software
        self._suite = suite
        self._record = record
        self._writer = writer
        self._requested = requested
        self._labels = labels
        self._emit_event = emit_event
        self._invocation = Invocation(
            started_at=header.created_at,
            governor=header.machine.governor,
            kernel=header.machine.kernel,
            kit_version=header.software.kit_version,
            image_id=header.image.id if header.image else None,
        )
        has_other_labels = (header.label, header.commit) != (record.label, record.commit)
        self._run_labels = RunLabels(label=header.label, commit=header.commit) if has_other_labels else None
        self._sequences = {sequence.name: sequence for sequence in job.dataset.sequences}
        self._sequence_records = {sequence.name: sequence for sequence in record.data.sequences}
        self._prefix_run_keys = {key for key, _ in job.prefix_lengths}
        self._external_causes: list[str] = []
        self.runs_done = self.runs_total = 0

    def collect(self, session: Session, missing_keys: list[RunKey], total_count: int) -> None:
        """Execute the runs `missing_keys` in `session` and store them. `total_count` includes the reused runs."""
        self.runs_done = total_count - len(missing_keys)
        self.runs_total = total_count
        session.run([key for key in missing_keys if not self.add_if_unavailable(key)], self.handle_event)
        if self._external_causes:
            causes = (cause.rstrip(".") for cause in dict.fromkeys(self._external_causes))
            raise CheckError(
                f"{len(self._external_causes)} run(s) failed for a reason outside their method, and were not recorded: "
                f"{format_truncated_list(causes, 3, '; ')}. Run the same command to retry them."
            )
        if self.runs_done < self.runs_total:
            self._emit_event(Message("Stopped at the time limit. Run the command without it to complete the bundle."))

    def handle_event(self, event: BackendEvent) -> None:
        if isinstance(event, RunResult):
            self._store_result(event)
        elif isinstance(event, Progress):
            self._emit_event(replace(event, runs_done=self.runs_done, runs_total=self.runs_total))
        else:
            self._emit_event(event)

    def add_if_unavailable(self, key: RunKey) -> bool:
        if cause := self._requested[key.method].described.unavailable_reason:
            empty_trace = Trace(
                output=dict.fromkeys(self._suite.output_columns, np.empty(0)),
                timings=dict.fromkeys(self._suite.timing_columns, np.empty(0)),
            )
            trace_content = empty_trace.encode()
            failure = Failure(phase=None, frame=None, cause=cause, evidence="checked before the run")
            self._writer.add_run(
                replace(self._score_run(key, empty_trace, trace_content), status="unavailable", failure=failure),
                trace_content,
            )
            self.runs_done += 1
        return bool(cause)

    def _score_run(self, key: RunKey, trace: Trace, trace_content: bytes, is_prefix_run: bool = False) -> Run:
        sequence = self._sequence_records[key.sequence]
        truth = self._suite.get_truth(self._sequences[key.sequence])[sequence.starts[key.start] :]
        context = ScoringContext(
            truth=truth[: trace.step_count] if is_prefix_run else truth,
            method=self._requested[key.method].record,
            sequence=sequence,
            settings=self._record.settings,
        )
        run = build_scored_run(
            self._suite, replace(key, method=self._labels[key.method]), trace, trace_content, context
        )
        return replace(run, labels=self._run_labels)

    def _store_result(self, result: RunResult) -> None:
        key = result.key
        failure = result.failure
        require_unchanged_frames(self._sequences[key.sequence])
        logger.debug(
            "%s ended with exit code %d after %d attempt(s), and read %d file(s).",
            *(key, result.exit_code, result.attempts, len(result.files_read)),
        )
        requested = self._requested[key.method]
        files = requested.files.collect_run_digests(result.files_read, result.files_written)
        if result.external_cause:
            self._external_causes.append(result.external_cause)
            return
        # A failure would have ended the complete run at the same frame, so it is stored as that run's result.
        is_prefix_run = key in self._prefix_run_keys and result.status == "ok"
        run = replace(
            self._score_run(key, decode_trace(result.trace, "A new trace"), result.trace, is_prefix_run),
            status=result.status,
            failure=failure and replace(failure, cause=redact_failure_cause(failure.cause, requested.described)),
            exit_code=result.exit_code,
            attempts=result.attempts,
            cpus=result.cpus,
            wall_ns=result.wall_ns,
            process_instructions=result.process_instructions,
            peak_memory_bytes=result.peak_memory_bytes,
            baseline_memory_bytes=result.baseline_memory_bytes,
            frames_to_peak=result.frames_to_peak,
            conditions=result.conditions,
            sitting=self._invocation,
            files=files,
        )
        self._writer.add_run(run, result.trace, is_prefix_run)
        self.runs_done += 1
        # The terminal shows the unredacted cause. Speed is shown only in the tables, which can add caveats.
        detail = (
            failure.cause
            if failure
            else f"its first {run.frames} frames"
            if is_prefix_run
            else self._format_main_score(run)
        )
        text = f"{run.key.method} on {key.sequence}: {run.status}" + (f", {detail}" if detail else "")
        self._emit_event(RunFinished(runs_done=self.runs_done, runs_total=self.runs_total, text=text))

    def _format_main_score(self, run: Run) -> str:
        metric_names = [
            metric.name for metric in next(iter(self._suite.rules.values())).main_metrics if metric.kind == "accuracy"
        ]
        return next(
            (f"{name} {score:.3f}" for name in metric_names if (score := run.measures.get(name)) is not None), ""
        )
