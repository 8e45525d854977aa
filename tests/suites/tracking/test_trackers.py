import shutil

import pytest

from kit.api import Options, load_bundle, run_trackers, summarise
from kit.base.errors import InputError
from kit.suites.tracking.methods.resolve import resolve_tracker
from tests.support.commands import read_csv_rows, run_kit
from tests.support.data import make_sequence


def test_demo_dataset_separates_trackers_by_jaccard(demo_bundle):
    scores = [row.values["jaccard"] for row in summarise(load_bundle(demo_bundle).record).methods[:5]]
    assert max(scores) - min(scores) > 0.2


def test_goturn_exceeds_the_default_memory_limit_and_runs_within_2g(demo_bundle):
    bundle = load_bundle(demo_bundle)
    (goturn_run,) = [run for run in bundle.record.runs if run.key.method == "goturn"]
    assert (goturn_run.status, goturn_run.failure.phase, goturn_run.failure.frame) == ("out_of_memory", "update", 2)
    assert bundle.record.methods[-1].stand_in

    run_kit("run", "-t", "goturn", "--memory", "2G", "--out", "large_limit")
    (row,) = read_csv_rows("large_limit")
    assert (row["status"], row["jaccard"], row["fps"], row["stand_in"]) == ("ok", "", "", "True")
    assert 862 * 2**20 < int(row["peak_memory_bytes"]) < 1000 * 2**20


def test_fetched_goturn_weights_are_used_and_scored(isolated_home, tmp_path):
    """The stand-in model's files replace the real weights, which the test cannot download."""
    resolve_tracker("goturn")
    (isolated_home / "goturn-stand-in").rename(tmp_path / "weights")
    run_kit("data", "fetch", "goturn", "--from", "weights")
    bundle = run_trackers(make_sequence("clip", frame_count=4), ["goturn"], options=Options(memory="2G"))
    assert not bundle.record.methods[0].stand_in
    assert set(bundle.record.methods[0].files) == {"goturn.prototxt", "goturn.caffemodel"}
    assert bundle.record.runs[0].measures["jaccard"] > 0.5


def test_2016_goturn_network_is_reported_as_unsupported(isolated_home, real_data, tmp_path):
    shutil.copy(real_data / "models/goturn-2016-memorydata.prototxt", "goturn.prototxt")
    (tmp_path / "goturn.caffemodel").write_bytes(b"weights")
    run_kit("data", "fetch", "goturn", "--from", ".")
    assert "2016 network" in run_kit("run", "-t", "goturn", expected_exit_code=2).stderr


def test_parameters_are_recorded_and_take_effect():
    specs = ["kcf", "kcf-stock", "kcf:detect_thresh=0.5", "medianflow", "medianflow:winSize=9", "boosting"]
    bundle = run_trackers("demo", [*specs, "boosting:searchFactor=1.1"], ["occlusion"])
    parameters = {method.label: method.parameters for method in bundle.record.methods}
    trace_digests = {run.key.method: run.trace_digest for run in bundle.record.runs}
    assert (parameters["kcf"]["detect_thresh"], parameters["kcf-stock"]["detect_thresh"]) == (0, 0.5)
    assert trace_digests["kcf"] != trace_digests["kcf-stock"] == trace_digests["kcf:detect_thresh=0.5"]
    assert trace_digests["medianflow"] != trace_digests["medianflow:winSize=9"]
    assert trace_digests["boosting"] != trace_digests["boosting:searchFactor=1.1"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("kfc", "Did you mean 'kcf'"),
        ("kcf:detect_tresh=1", "Did you mean 'detect_thresh'"),
        ("kcf:compressed_size=1.5", "wrong type"),
        ("kcf:sigma=nan", "finite"),
        ("kcf:sigma", "name:parameter=value"),
        ("absent.py:Tracker", "no such file"),
    ],
)
def test_invalid_tracker_spec_is_rejected_before_output_is_written(tmp_path, spec, message):
    with pytest.raises(InputError, match=message):
        run_trackers("demo", [spec])
    assert not list(tmp_path.iterdir())


def test_mil_accepts_a_first_box_that_crosses_the_frame_edge(tmp_path):
    truth_file = make_sequence("clip") / "groundtruth_rect.txt"
    truth_file.write_text("-3,17,24,24\n" * 8)
    assert run_trackers("clip", ["mil"]).record.runs[0].status == "ok"


def test_a_fractional_first_box_does_not_crash_boosting():
    (make_sequence("clip") / "groundtruth_rect.txt").write_text("21.5,17,23.5,23.5\n" * 8)
    assert run_trackers("clip", ["boosting"]).record.runs[0].status == "ok"


def test_missing_model_is_unavailable_and_the_fetch_command_is_printed(isolated_home):
    stdout = run_kit("run", make_sequence("clip"), "-t", "nano", "-t", "mosse", "--out", "out").stdout
    assert "kit data fetch nano" in " ".join(stdout.split())
    assert [row["status"] for row in read_csv_rows("out")] == ["unavailable", "ok"]


def test_nanotrack_runs_with_a_model_fetched_from_a_local_directory(isolated_home, real_data):
    run_kit("data", "fetch", "nano", "--from", real_data / "models/nanotrackv2")
    assert run_trackers(real_data / "otb/Crossing", ["nano"]).record.runs[0].measures["jaccard"] > 0.5
