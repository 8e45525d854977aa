"""Helpers that run the `kit` command in a subprocess, as users do."""

import csv
import io
import subprocess
import sys
import time
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
TRACKERS_PATH = Path(__file__).with_name("trackers.py")


def build_kit_command(*arguments):
    return [sys.executable, "-m", "kit", *map(str, arguments)]


def run_kit(*arguments, expected_exit_code=0, **options):
    result = subprocess.run(build_kit_command(*arguments), capture_output=True, text=True, timeout=600, **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == expected_exit_code, result.stdout + result.stderr
    return result


def start_kit(*arguments, stderr=subprocess.DEVNULL, **options):
    return subprocess.Popen(build_kit_command(*arguments), stdout=subprocess.DEVNULL, stderr=stderr, **options)


def read_csv_rows(bundle, by="run", *extra_arguments):
    return list(
        csv.DictReader(io.StringIO(run_kit("show", bundle, "--format", "csv", "--by", by, *extra_arguments).stdout))
    )


def build_tracker_argument(name):
    return f"{TRACKERS_PATH}:{name}"


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout_s} s."
        time.sleep(0.02)
    return result


def collect_run_digests(bundle):
    return {run.key: (run.status, run.trace_digest) for run in bundle.record.runs}
