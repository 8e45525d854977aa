"""Golden tests for the measurement and scoring versions.

If one fails, raise the revision or version that its message names, and run it with KIT_TEST_UPDATE_GOLDEN=1. The
update stores new values only under a higher version.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import kit as kit_package
from kit import api
from kit.suites.registry import get_bundle_suite
from kit.suites.tracking.methods.catalogue import TRACKERS
from tests.support.boards import write_file_tree
from tests.support.commands import REPOSITORY_ROOT, build_tracker_argument, run_kit
from tests.support.data import make_sequence

GOLDEN_FILE = Path(__file__).with_name("golden_versions.json")
RELEASED_BUNDLES = REPOSITORY_ROOT / "tests/bundle/formats"
# This tracker's boxes depend on every input frame and on the initial box, and it loses the target once.
PROBE = """
class Probe:
    def init(self, frame, box):
        self.box = list(box)
        self.count = 0
    def update(self, frame):
        self.count += 1
        self.box[0] += 1 + 60 * (self.count == 7)
        return (self.box[0], self.box[1] + frame[..., 0].mean() / 100, *self.box[2:])
"""
ADAPTED_PROBES = """
import numpy as np
from probe import Probe
class Got10k(Probe):
    def update(self, image): return super().update(np.asarray(image))
    def track(self, img_files, box): pass
class Pytracking:
    def initialize(self, image, info):
        self.probe = Probe()
        self.probe.init(image, info["init_bbox"])
    def track(self, image): return {"target_bbox": self.probe.update(image)}
"""
TRAX_PROBE = """
import shlex, sys
print('@@TRAX:hello "trax.version=3" "trax.image=path;" "trax.region=rectangle;"', flush=True)
for words in map(shlex.split, sys.stdin):
    if words[0].endswith("initialize"):
        x, y, width, height = map(float, words[2].split(","))
    print(f'@@TRAX:state "{x + 1},{y / 2},{width},{height}"', flush=True)
"""


def check_golden(name, version, values, tolerance, instruction):
    golden = json.loads(GOLDEN_FILE.read_text())
    golden_entry = golden.get(name, {"version": 0})
    if os.environ.get("KIT_TEST_UPDATE_GOLDEN") and version > golden_entry["version"]:
        golden_entry = golden[name] = {"version": version, "values": values}
        lines = (f"{json.dumps(key)}: {json.dumps(golden[key])}" for key in sorted(golden))
        GOLDEN_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert version == golden_entry["version"], (
        f"{name} has a new version. Set KIT_TEST_UPDATE_GOLDEN=1 to store its values."
    )
    assert values == pytest.approx(golden_entry["values"], rel=1e-9, abs=tolerance), (
        f"{name} has changed. {instruction}"
    )


def check_measurement(name, bundle, tolerance=1e-6):
    (method,) = bundle.record.methods
    assert {run.status for run in bundle.record.runs} == {"ok"}
    traces = [bundle.trace(run) for run in bundle.record.runs]
    values = {"run_count": len(traces), "timer_count": len(traces[0].timings)}
    for column in traces[0].output:
        steps = np.nan_to_num(np.concatenate([trace.output[column] for trace in traces]), nan=-1)
        values[column] = float(np.average(steps, weights=np.arange(len(steps)) + 1))  # Weights detect reordering.
    instruction = "Raise the revision of the tracker, protocol, adapter or workload that you changed."
    check_golden(f"measurement {name}", method.measurement_version, values, tolerance, instruction)


@pytest.fixture
def sequence_directory():
    write_file_tree(".", {"probe.py": PROBE, "adapted.py": ADAPTED_PROBES, "program.py": TRAX_PROBE})
    return make_sequence("clip", frame_count=24, file_name_format="{:04}.png")


@pytest.mark.parametrize("protocol", ["ope", "tre", "sre", "restart", "realtime"])
def test_protocol_output_matches_the_golden_values_of_its_version(sequence_directory, protocol):
    check_measurement(protocol, api.run_trackers(sequence_directory, "probe.py:Probe", protocol=protocol))


@pytest.mark.parametrize("tracker", ["adapted.py:Got10k", "adapted.py:Pytracking", 'trax:command="python3 program.py"'])
def test_adapter_output_matches_the_golden_values_of_its_version(sequence_directory, tracker):
    check_measurement(tracker, api.run_trackers(sequence_directory, tracker))


@pytest.mark.parametrize("tracker", ["kcf", *(name for name, info in TRACKERS.items() if info.entry)])
def test_tracker_output_matches_the_golden_values_of_its_version(sequence_directory, tracker, request):
    if TRACKERS[tracker].model_name:
        request.getfixturevalue("models")
    # The tolerance, in pixels, allows for another processor's rounding, which an 8-bit network amplifies.
    check_measurement(
        tracker, api.run_trackers(sequence_directory, tracker), tolerance=0.3 if TRACKERS[tracker].model_name else 0.01
    )


def test_features_output_matches_the_golden_values_of_its_version():
    bundle = api.run_features("testbed-small", ["fast"], ["patch"], sequences=["bricks-rotation"])
    check_measurement("features", bundle, tolerance=1)


def test_timers_and_peak_memory_match_the_golden_values_of_the_runner_version():
    Path("costs.py").write_text(
        "import time\nclass Costs:\n    def init(self, frame, box): time.sleep(0.5); b'x' * 200 * 2**20\n"
        "    def update(self, frame):\n        end = time.process_time() + 0.1\n"
        "        while time.process_time() < end: pass\n"
    )
    bundle = api.run_trackers(make_sequence("clip", frame_count=3), "costs.py:Costs")
    (run,) = bundle.record.runs
    values = {
        "update_cpu_in_100_ms": round(10 / run.measures["fps"]),
        "peak_growth_in_50_mib": round((run.peak_memory_bytes - run.baseline_memory_bytes) / 50 / 2**20),
    }
    check_golden(
        "measurement runner", bundle.record.methods[0].measurement_version, values, 0, "Raise RUNNER_REVISION."
    )


def check_scores(name, bundle):
    """Check the sum of each measure, and the mean bin of each histogram."""
    values = {}
    for run in bundle.record.runs:
        for measure, value in run.measures.items():
            values[measure] = values.get(measure, 0) + (value or 0)
        for key, histogram in run.histograms.items():
            total = sum((histogram.first_bin + index) * count for index, count in enumerate(histogram.counts))
            values[f"histogram {key}"] = values.get(f"histogram {key}", 0) + total
    check_golden(
        f"scoring {name}", get_bundle_suite(bundle.record).scoring_version, values, 1e-9, "Raise the scoring version."
    )


@pytest.mark.parametrize("archive", ["1/features", "1/sre", "2/demo-amd64", "2/demo-virtual-pi"])
def test_stored_traces_get_the_scores_of_the_scoring_version(archive):
    check_scores(archive, api.load_bundle(RELEASED_BUNDLES / f"{archive}.zip"))


@pytest.mark.parametrize("protocol", ["ope", "restart"])
def test_sparse_labels_and_restarts_get_the_scores_of_the_scoring_version(sequence_directory, protocol):
    truth_rows = (sequence_directory / "groundtruth_rect.txt").read_text().splitlines()
    if protocol == "ope":
        truth_rows = [row if index % 4 == 0 else "NaN,NaN,NaN,NaN" for index, row in enumerate(truth_rows)]
    (sequence_directory / "groundtruth_rect.txt").write_text("\n".join(truth_rows))
    run_kit(
        "export",
        api.run_trackers(sequence_directory, "probe.py:Probe", protocol=protocol).path,
        "--layout",
        "vot",
        "--out",
        "vot",
    )
    for timing_file in Path("vot").rglob("*_time.value"):
        timing_file.unlink()
    run_kit("import", "vot", "--dataset", sequence_directory, "--out", "imported")
    check_scores(protocol, api.load_bundle("imported"))


def test_only_a_new_revision_supersedes_runs(sequence_directory, monkeypatch):
    package_copy = Path(shutil.copytree(Path(kit_package.__file__).parent, "checkout/kit"))
    monkeypatch.setenv("PYTHONPATH", str(package_copy.parent.resolve()))
    arguments = ("run", sequence_directory, "-t", "lite", "--out", "out")
    run_kit(*arguments)
    for path in package_copy.rglob("*.py"):
        path.write_text(path.read_text() + "# edited\n")
    assert "Every run is in the bundle already" in run_kit(*arguments).stderr
    with (package_copy / "runner/suite_interface.py").open("a") as source:
        source.write("RUNNER_REVISION += 1\n")
    assert "lite has changed (measurement_version)" in run_kit(*arguments).stderr


def test_a_worker_imports_only_the_lightweight_packages():
    api.run_trackers(make_sequence("clip"), [build_tracker_argument("ListsKitModules")])
    loaded_modules = set(Path("modules.txt").read_text().split())
    assert "kit.suites.tracking.workload" in loaded_modules
    assert {name.split(".")[1] for name in loaded_modules - {"kit"}} <= {"base", "runner", "suites", "system"}
