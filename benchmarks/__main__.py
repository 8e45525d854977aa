"""Usage: python -m benchmarks [PART]... [-s SEQUENCE]..., with KIT_TEST_DATA naming a directory that contains otb/."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import formats, quick, read_commands, run_overhead, time_limit, video_commands, virtual_pi
from kit.base.errors import KitError, build_unknown_name_error
from kit.suites.registry import open_verified_dataset

BENCHMARKS = {
    "overhead": run_overhead.measure_overhead,
    "got10k": run_overhead.compare_with_got10k,
    "two-jobs": run_overhead.measure_two_job_speedup,
    "memory": run_overhead.measure_kit_memory,
    "features": run_overhead.measure_feature_speedup,
    "time-limit": time_limit.measure_time_limit_accuracy,
    "quick": quick.measure_quick_accuracy,
    "commands": read_commands.measure_read_commands,
    "footage": video_commands.measure_video_commands,
    "formats": formats.measure_formats,
    "long": read_commands.measure_long_sequence,
    "counts": virtual_pi.measure_repeatability,
    "slowdown": virtual_pi.measure_slowdown_detection,
    "boot": virtual_pi.measure_startup_time,
    "feature-costs": virtual_pi.measure_feature_costs,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(BENCHMARKS)}; by default all")
parser.add_argument("-s", "--sequence", action="append", default=[])
arguments = parser.parse_args()
test_data_directory = os.environ.get("KIT_TEST_DATA")
try:
    for unknown_name in set(arguments.parts) - BENCHMARKS.keys():
        raise build_unknown_name_error("part", unknown_name, BENCHMARKS)
    dataset = open_verified_dataset(
        Path(test_data_directory, "otb") if test_data_directory else "otb-sample", "tracking", arguments.sequence
    )
except KitError as error:
    parser.exit(2, f"{error}\n")
frame_count = sum(len(sequence.frames) for sequence in dataset.sequences)
print(f"{dataset.name}: {len(dataset.sequences)} sequences, {frame_count:,} frames")
for part in arguments.parts or BENCHMARKS:
    with tempfile.TemporaryDirectory() as scratch:
        BENCHMARKS[part](dataset, Path(scratch))
