"""Measures the virtual Pi's repeatability and startup time, and the instruction counts of the kit's features code."""

import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import KIT_COMMAND, measure_command, print_result
from benchmarks.run_overhead import build_run_arguments
from kit.api import OpenBundle, load_bundle, summarise
from kit.data.sequence import Dataset
from kit.suites.tracking.methods.catalogue import PAPER_TRACKERS

TRIAL_COUNT = 10
CUSTOM_TRACKER_SOURCE = """
import cv2

class Smoother:
    def init(self, frame, box):
        self.box = box

    def update(self, frame):
        for _ in range({iteration_count}):
            cv2.blur(frame[:64, :64], (5, 5))
        return True, self.box
"""


def _run_on_virtual_pi(scratch: Path, *arguments: object) -> OpenBundle:
    output_directory = tempfile.mkdtemp(dir=scratch)
    measure_command(*KIT_COMMAND, *arguments, "--on", "virtual-pi", "--out", output_directory)
    return load_bundle(output_directory)


def _get_instruction_counts(bundle: OpenBundle) -> dict[str, float]:
    return {row.method.label: row.values["instructions"] or 0 for row in summarise(bundle.record).methods}


def measure_repeatability(dataset: Dataset, scratch: Path) -> None:
    arguments = build_run_arguments(dataset, (*PAPER_TRACKERS, "lite", "csrt", "mosse"))
    idle_bundle = _run_on_virtual_pi(scratch, *arguments)
    with ExitStack() as stack:
        for _ in range(psutil.cpu_count() or 1):
            load_process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(load_process.kill)
        loaded_counts = _get_instruction_counts(_run_on_virtual_pi(scratch, *arguments, "--jobs", "auto"))
    for label, idle_count in _get_instruction_counts(idle_bundle).items():
        change = loaded_counts[label] / idle_count - 1
        print_result(
            f"On a loaded host, in another order: {label}", f"{change:+.3%}", "within 0.1%", abs(change) <= 0.001
        )

    untimed_instructions = [
        (run.process_instructions or 0)
        - sum(float(np.nansum(column)) for column in idle_bundle.trace(run).timings.values())
        for run in idle_bundle.record.runs
        if run.key.method == "kcf"
    ]
    print_result(
        "A KCF run, outside init, decoding and updates",
        f"{np.mean(untimed_instructions) / 1e6:.0f} million instructions",
    )


def measure_slowdown_detection(_dataset: Dataset, scratch: Path) -> None:
    def run_smoother(iteration_count: int) -> Path:
        (scratch / "mine.py").write_text(CUSTOM_TRACKER_SOURCE.format(iteration_count=iteration_count))
        return _run_on_virtual_pi(scratch, "run", "demo", "-s", "scale", "-t", f"{scratch}/mine.py:Smoother").path

    baseline = run_smoother(50)
    for label, iteration_count, exit_code in (("2% more work fails", 51, 1), ("The same work passes", 50, 0)):
        commands = (
            [*KIT_COMMAND, "diff", baseline, run_smoother(iteration_count), "--max-slowdown", "1"]
            for _ in range(TRIAL_COUNT)
        )
        correct_count = sum(
            subprocess.run(list(map(str, command)), capture_output=True).returncode == exit_code for command in commands
        )
        print_result(
            f"{label} --max-slowdown 1",
            f"{correct_count} of {TRIAL_COUNT}",
            f"{TRIAL_COUNT} of {TRIAL_COUNT}",
            correct_count == TRIAL_COUNT,
        )


def measure_startup_time(_dataset: Dataset, scratch: Path) -> None:
    """Print an upper bound on the startup time: the duration of a complete command for the cheapest run."""
    arguments = ("run", "demo", "-s", "scale", "-t", "mosse", "--on", "virtual-pi", "--out")
    duration_s = [
        measure_command(*KIT_COMMAND, *arguments, scratch / name).duration_s for name in ("cache-filled", "timed")
    ][-1]
    print_result("From the command to the end of a 30-frame run", f"{duration_s:.1f} s", "< 10 s", duration_s < 10)


def measure_feature_costs(_dataset: Dataset, scratch: Path) -> None:
    descriptors = [
        argument for name in ("patch", "patch+", "sift:own=true", "surf") for argument in ("--descriptor", name)
    ]
    arguments = ("features", "-s", "collage-free", "--detector", "fast", *descriptors, "--random-pairs", 0)
    for row in summarise(_run_on_virtual_pi(scratch, *arguments).record).methods:
        describe_millions, match_millions, total_millions = (
            (row.values[name] or 0) / 1e6 for name in ("describe_instructions", "match_instructions", "instructions")
        )
        print_result(
            f"Millions of instructions: {row.method.label}",
            f"{total_millions:.1f}: describe {describe_millions:.1f}, match {match_millions:.1f}",
        )
