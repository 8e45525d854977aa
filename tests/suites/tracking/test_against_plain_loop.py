import os
import subprocess
import sys

import numpy as np
import pytest

from kit.api import load_bundle, run_trackers
from kit.data.data_directory import get_managed_directory
from kit.suites.tracking.methods.catalogue import PAPER_TRACKERS
from kit.suites.tracking.scoring import extract_trace_boxes
from tests.support.commands import REPOSITORY_ROOT


def assert_same_as_plain_loop(bundle, run, directory, wrapper=()):
    command = [
        sys.executable,
        REPOSITORY_ROOT / "tests/support/plain_loop.py",
        run.key.method,
        directory,
        str(run.frames),
    ]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run([*wrapper, *command], capture_output=True, text=True, check=True, env=environment)
    np.testing.assert_array_equal(extract_trace_boxes(bundle.trace(run))[1:], np.loadtxt(result.stdout.splitlines()))
    return result.stderr


@pytest.mark.parametrize("tracker", PAPER_TRACKERS)
def test_boxes_match_plain_loop_on_synthetic_data(demo_bundle, tracker):
    bundle = load_bundle(demo_bundle)
    run = next(run for run in bundle.record.runs if run.key.method == tracker)
    assert_same_as_plain_loop(bundle, run, get_managed_directory("demo") / run.key.sequence)


@pytest.mark.parametrize("sequence", ["Football1", "Crossing", "Couple"])
def test_boxes_and_peak_memory_match_plain_loop_on_real_data(real_data, sequence):
    bundle = run_trackers(real_data / "otb", PAPER_TRACKERS, [sequence])
    assert len(bundle.record.runs) == 5
    for run in bundle.record.runs:
        peak_kib = assert_same_as_plain_loop(bundle, run, real_data / "otb" / sequence, ["/usr/bin/time", "-f", "%M"])
        assert abs(run.peak_memory_bytes - int(peak_kib) * 1024) < 15 * 2**20
