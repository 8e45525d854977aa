"""Times the commands that read bundles, at OTB-100's size and ten times that, and a run on a very long sequence.

The input is generated, and only its size is realistic.
"""

import os
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.harness import KIT_COMMAND, measure_command, print_result
from kit.api import load_bundle, run_trackers
from kit.base.units import MIB
from kit.bundle.trace import Trace
from kit.bundle.writer import open_bundle_writer
from kit.data import lockfile
from kit.data.sequence import Dataset
from kit.orchestration.options import Options
from kit.runner.scoring import build_scored_run
from kit.runner.suite_interface import ScoringContext
from kit.suites.registry import get_bundle_suite
from kit.suites.tracking.methods.catalogue import PAPER_TRACKERS

TIME_LIMITS_S = {"show": 2, "validate": 2, "diff": 2, "report": 15}
LONG_SEQUENCE_FRAME_COUNT = 100_000


def _generate_bundle(scratch: Path, copies: int) -> tuple[Path, Path]:
    """Generate a bundle and its annotations with OTB-100's sequence lengths, and return their paths.

    Records and memory timelines are copied from real runs.
    """
    demo_bundle = run_trackers("demo", PAPER_TRACKERS, ["scale"], options=Options(out=scratch / "model"))
    spans = [
        sequence.span or (1, 1) for sequence in lockfile.load_effective_lock().datasets["otb100"].sequences.values()
    ] * copies
    generator = np.random.default_rng(0)
    annotations = scratch / f"annotations-{copies}"
    truth = {
        f"s{index}": 100 + generator.integers(0, 9, (last - first + 1, 4)) * 1.0
        for index, (first, last) in enumerate(spans)
    }
    sequences = [replace(demo_bundle.sequences["scale"], name=name, frames=len(boxes)) for name, boxes in truth.items()]
    header = replace(
        demo_bundle.record, data=replace(demo_bundle.record.data, name="generated", sequences=sequences), runs=[]
    )
    methods = {method.label: method for method in header.methods}
    suite = get_bundle_suite(header)
    records = {sequence.name: sequence for sequence in sequences}
    with open_bundle_writer(scratch / f"bundle-{copies}") as writer:
        writer.begin(header, truth)
        for name, boxes in truth.items():
            (annotations / name).mkdir(parents=True)
            np.savetxt(annotations / name / "groundtruth_rect.txt", boxes + np.array([1, 1, 0, 0]), "%d", ",")
            for demo_run in demo_bundle.record.runs:
                output = boxes + generator.normal(0, 9, boxes.shape)
                # These two trackers output subpixel boxes, which take the most disk space.
                output = output if demo_run.key.method in ("medianflow", "tld") else output.round()
                timings = {
                    column: generator.integers(10**6, 10**8, len(boxes)) * 1.0 for column in suite.timing_columns
                }
                samples = {
                    column: np.resize(values, 256) for column, values in demo_bundle.trace(demo_run).samples.items()
                }
                trace = Trace(
                    output=dict(zip(suite.output_columns, output.T, strict=True)), timings=timings, samples=samples
                )
                context = ScoringContext(
                    truth=boxes, method=methods[demo_run.key.method], sequence=records[name], settings=header.settings
                )
                run = build_scored_run(
                    suite, replace(demo_run.key, sequence=name), trace, content := trace.encode(), context
                )
                writer.add_run(
                    replace(run, peak_memory_bytes=demo_run.peak_memory_bytes, conditions=demo_run.conditions), content
                )
    return writer.path, annotations


def _build_commands(bundle: Path, annotations: Path) -> dict[str, tuple[object, ...]]:
    return {
        "show": ("show", bundle, "--by", "run"),
        "validate": ("validate", bundle),
        "diff": ("diff", bundle, bundle),
        "recommend": ("recommend", bundle),
        "report": ("report", bundle, "--out", f"{bundle}-site"),
        "pack": ("pack", bundle),
        "merge": ("merge", bundle, "--out", f"{bundle}-merged"),
        "export": ("export", bundle, "--layout", "got10k", "--out", f"{bundle}-exported"),
        "import": ("import", f"{bundle}-exported", "--dataset", annotations, "--out", f"{bundle}-imported"),
    }


def measure_read_commands(_dataset: Dataset, scratch: Path) -> None:
    help_timing = min((measure_command(*KIT_COMMAND, "--help") for _ in range(5)), key=lambda timing: timing.duration_s)
    print_result("kit --help", f"{help_timing.duration_s:.2f} s", "< 0.3 s", help_timing.duration_s < 0.3)
    small, large = _generate_bundle(scratch, 1), _generate_bundle(scratch, 10)
    size_mb = sum(path.stat().st_size for path in small[0].rglob("*.json*")) / 1e6
    print_result("A bundle of 100 sequences x 5 trackers", f"{size_mb:.1f} MB", "< 20 MB", size_mb < 20)
    for (name, small_command), large_command in zip(
        _build_commands(*small).items(), _build_commands(*large).values(), strict=True
    ):
        small_timing = measure_command(*KIT_COMMAND, *small_command)
        large_timing = measure_command(*KIT_COMMAND, *large_command)
        limit_s = TIME_LIMITS_S.get(name)
        measured = f"{small_timing.duration_s:.1f} s, {small_timing.peak_mib:.0f} MiB"
        target = f"< {limit_s} s" if limit_s else ""
        print_result(
            f"kit {name}",
            measured,
            target,
            small_timing.duration_s < limit_s and small_timing.peak_mib < 500 if limit_s else None,
        )
        time_ratio = large_timing.duration_s / small_timing.duration_s
        print_result(
            "    at ten times the size",
            f"{time_ratio:.1f}x, {large_timing.peak_mib:.0f} MiB",
            "<= 10x",
            time_ratio <= 10,
        )


def measure_long_sequence(dataset: Dataset, scratch: Path) -> None:
    """Measure how time and memory scale with length, by repeating the sequence that has the smallest frames."""
    source = min(dataset.sequences, key=lambda sequence: os.path.getsize(sequence.frames[0]))
    results = []
    for frame_count in (LONG_SEQUENCE_FRAME_COUNT // 10, LONG_SEQUENCE_FRAME_COUNT):
        directory = scratch / f"long-{frame_count}"
        source_indices = np.arange(frame_count) % len(source.frames)
        (directory / "img").mkdir(parents=True)
        for number, index in enumerate(source_indices):
            (directory / "img" / f"{number:06}.jpg").symlink_to(source.frames[int(index)])
        np.savetxt(directory / "groundtruth_rect.txt", source.truth[source_indices] + np.array([1, 1, 0, 0]), "%d", ",")
        timing = measure_command(*KIT_COMMAND, "run", directory, "-t", "mosse", "--out", f"{directory}-out")
        results.append((timing, (load_bundle(f"{directory}-out").record.runs[0].peak_memory_bytes or 0) / MIB))
    (short_timing, short_mib), (long_timing, long_mib) = results
    time_ratio = long_timing.duration_s / short_timing.duration_s
    print_result(
        "100,000 frames against 10,000: time",
        f"{time_ratio:.1f}x ({long_timing.duration_s:.0f} s)",
        "<= 10x",
        time_ratio <= 10,
    )
    print_result("    the worker's peak", f"{long_mib:.1f} MiB, {short_mib:.1f} MiB", "flat", long_mib < short_mib + 1)
    print_result("    the supervisor's peak", f"{long_timing.peak_mib:.0f} MiB")
