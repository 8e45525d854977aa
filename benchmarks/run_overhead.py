"""Measures the overhead of running a benchmark, compared with a plain loop and with got10k."""

import json
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil

from benchmarks.harness import KIT_COMMAND, measure_command, measure_resident_mib, print_result
from kit.api import OpenBundle, load_bundle, summarise
from kit.backends.docker.engine import connect, find_image
from kit.base.errors import KitError
from kit.data.sequence import Dataset
from kit.suites.features.worker_arguments import choose_pairs
from kit.suites.registry import open_verified_dataset
from kit.suites.tracking.methods.catalogue import PAPER_TRACKERS
from kit.suites.tracking.workload import measure_update

BASELINES_COMMAND = (sys.executable, "-m", "benchmarks.baselines")
SINGLE_CPU_AFFINITY = psutil.Process().cpu_affinity()[-1:]


def _measure_baseline_s(name: str, dataset: Dataset, trackers: tuple[str, ...]) -> float:
    sequences = [(sequence.frames, sequence.truth[0].tolist()) for sequence in dataset.sequences]
    return measure_command(
        *BASELINES_COMMAND,
        name,
        cpus=SINGLE_CPU_AFFINITY,
        stdin=json.dumps({"trackers": trackers, "sequences": sequences}).encode(),
    ).duration_s


def build_run_arguments(dataset: Dataset, trackers: tuple[str, ...]) -> list[str]:
    options = [("-t", name) for name in trackers] + [("-s", sequence.name) for sequence in dataset.sequences]
    return ["run", dataset.root, *(argument for option in options for argument in option)]


def _measure_kit_run(
    dataset: Dataset, trackers: tuple[str, ...], scratch: Path, *extra_arguments: object, one_core: bool = False
) -> tuple[float, OpenBundle]:
    output_directory = tempfile.mkdtemp(dir=scratch)
    duration_s = measure_command(
        *KIT_COMMAND,
        *build_run_arguments(dataset, trackers),
        "--out",
        output_directory,
        *extra_arguments,
        cpus=SINGLE_CPU_AFFINITY if one_core else None,
    ).duration_s
    return duration_s, load_bundle(output_directory)


def measure_overhead(dataset: Dataset, scratch: Path) -> None:
    """Compare the kit with a plain loop. The supervisor shares the worker's core, so all its work is counted."""
    plain_s = _measure_baseline_s("plain", dataset, PAPER_TRACKERS)
    kit_s, first_bundle = _measure_kit_run(dataset, PAPER_TRACKERS, scratch, one_core=True)
    print_result(
        "Wall time over a plain loop's, one core",
        f"{kit_s / plain_s:.3f}x ({kit_s:.0f} s, {plain_s:.0f} s)",
        "<= 1.05x",
        kit_s <= 1.05 * plain_s,
    )

    no_op_tracker = SimpleNamespace(update=id)
    timer_overhead_ns = np.median([measure_update(no_op_tracker, np.empty(0))[1] for _ in range(10_000)])
    rates = {row.method.label: row.values["fps"] or 0 for row in summarise(first_bundle.record).methods}
    fraction = timer_overhead_ns * rates["medianflow"] / 1e9
    print_result(
        "Timer overhead, as a fraction of a MedianFlow update",
        f"{fraction:.2%} ({timer_overhead_ns:.0f} ns)",
        "< 1%",
        bool(fraction < 0.01),
    )

    for row in summarise(_measure_kit_run(dataset, PAPER_TRACKERS, scratch, one_core=True)[1].record).methods:
        change = (row.values["fps"] or 0) / rates[row.method.label] - 1
        print_result(f"FPS between two runs: {row.method.label}", f"{change:+.1%}", "within 3%", abs(change) <= 0.03)


def compare_with_got10k(dataset: Dataset, scratch: Path) -> None:
    for name, trackers, target in (
        ("KCF and MedianFlow", ("kcf", "medianflow"), 2.0),
        ("five trackers", PAPER_TRACKERS, 1.8),
    ):
        got10k_s = _measure_baseline_s("got10k", dataset, trackers)
        kit_s, _ = _measure_kit_run(dataset, trackers, scratch, "--jobs", 2)
        measured = f"{got10k_s / kit_s:.2f}x ({kit_s:.1f} s, {got10k_s:.1f} s)"
        print_result(f"Faster than got10k, --jobs 2, {name}", measured, f">= {target}x", got10k_s >= target * kit_s)


def measure_two_job_speedup(dataset: Dataset, scratch: Path) -> None:
    trackers = ("kcf", "medianflow")
    plain_s = _measure_baseline_s("plain", dataset, trackers)
    kit_s, _ = _measure_kit_run(dataset, trackers, scratch, "--jobs", 2)
    measured = f"{plain_s / kit_s:.2f}x ({kit_s:.1f} s, {plain_s:.1f} s)"
    print_result("--jobs 2 against plain loops, KCF and MedianFlow", measured, ">= 1.8x", plain_s >= 1.8 * kit_s)


def detect_docker_arguments() -> tuple[str, ...]:
    """Return the arguments that select Docker. If no image is available, print the reason and return ()."""
    try:
        with connect() as engine:
            find_image(engine, engine.architecture, "stock")
            return "--docker", engine.architecture
    except KitError as error:
        print(f"Not measured in Docker: {error}")
        return ()


def measure_kit_memory(dataset: Dataset, scratch: Path) -> None:
    docker_arguments = detect_docker_arguments()
    backends = {"native": (), **({"Docker, host side included": docker_arguments} if docker_arguments else {})}
    for name, backend_arguments in backends.items():
        kit_mib, _ = measure_resident_mib(
            *KIT_COMMAND,
            *build_run_arguments(dataset, ("medianflow",)),
            "--out",
            tempfile.mkdtemp(dir=scratch),
            *backend_arguments,
        )
        print_result(f"The kit's own memory: {name}", f"{kit_mib:.0f} MiB", "< 100 MiB", kit_mib < 100)


def measure_feature_speedup(_dataset: Dataset, scratch: Path) -> None:
    """Compare the kit with extraction per pair, on a short sequence repeated four times to amortise startup."""
    short_sequence = open_verified_dataset("testbed-small", "features", ["collage-free"]).sequences[0]
    directory = scratch / "sequence"
    directory.mkdir()
    for number, frame in enumerate(list(short_sequence.frames) * 4):
        (directory / f"{number:03}.jpg").symlink_to(frame)
    np.savetxt(directory / "homographies.txt", np.tile(short_sequence.truth, (4, 1)))
    sequence = open_verified_dataset(directory, "features").sequences[0]
    pairs = [
        (sequence.frames[first], sequence.frames[second]) for first, second, _ in choose_pairs(sequence.truth, 10, 0)
    ]
    plain_s = measure_command(
        *BASELINES_COMMAND, "features", cpus=SINGLE_CPU_AFFINITY, stdin=json.dumps({"pairs": pairs}).encode()
    ).duration_s
    method_arguments = ("--detector", "dog", "--descriptor", "sift")
    kit_s = measure_command(
        *KIT_COMMAND, "features", directory, *method_arguments, "--out", scratch / "features", cpus=SINGLE_CPU_AFFINITY
    ).duration_s
    print_result(
        "Features: faster than extracting for each pair",
        f"{plain_s / kit_s:.1f}x ({kit_s:.1f} s, {plain_s:.1f} s)",
        ">= 5x",
        plain_s >= 5 * kit_s,
    )
