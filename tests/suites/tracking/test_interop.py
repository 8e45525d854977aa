import json
import re
from pathlib import Path

import pytest

from kit.api import load_bundle, run_trackers
from kit.suites.tracking.interop.layouts import RESULT_LAYOUTS
from tests.support.boards import write_file_tree
from tests.support.commands import read_csv_rows, run_kit
from tests.support.data import make_sequence

# These are the AUC and precision that the MATLAB toolkit reports for the original trackers.
PUBLISHED_SCORES = {
    "SRDCF": (0.5976, 0.7881),
    "KCF": (0.4771, 0.6954),
    "TLD": (0.4056, 0.5457),
    "OAB": (0.3664, 0.4895),
}


@pytest.fixture(scope="module")
def published_bundle(real_data, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("imported") / "otb"
    run_kit("import", real_data / "otb-results", "--dataset", real_data / "otb-annotations", "--out", output_directory)
    return output_directory


def test_imported_otb_results_reproduce_the_published_scores(published_bundle):
    rows = read_csv_rows(published_bundle, "method", "--scoring", "otb")
    assert {
        row["method"]: (round(float(row["auc"]), 4), round(float(row["precision"]), 4)) for row in rows
    } == PUBLISHED_SCORES


def test_got10k_computes_the_same_auc_from_the_export(published_bundle, real_data):
    experiments = pytest.importorskip("got10k.experiments")
    datasets = pytest.importorskip("got10k.datasets")
    run_kit("export", published_bundle, "--layout", "got10k", "--out", "exported")

    class AnnotationOnlyDataset(datasets.OTB):
        def __getitem__(self, index):
            import numpy as np

            text = Path(self.anno_files[index]).read_text().replace(",", " ")
            return [], np.loadtxt(text.splitlines())

    # Skip the constructor of `ExperimentOTB`, which would download the frames.
    experiment = object.__new__(experiments.ExperimentOTB)
    experiment.dataset = AnnotationOnlyDataset(str(real_data / "otb-annotations"), 2015, download=False)
    experiment.result_dir = "exported"
    experiment.report_dir = "report"
    experiment.nbins_iou = 21
    experiment.nbins_ce = 51
    experiment.plot_curves = lambda _: None
    experiment.report(["SRDCF"])
    got10k_scores = json.loads(Path("report/SRDCF/performance.json").read_text())["SRDCF"]["seq_wise"]
    kit_auc = {
        row["sequence"]: float(row["auc"])
        for row in read_csv_rows(published_bundle, "run", "--scoring", "otb")
        if row["method"] == "SRDCF"
    }
    got10k_names = {name: name.replace("-", ".").replace("Human4.2", "Human4") for name in kit_auc}
    differences = {name: abs(kit_auc[name] - got10k_scores[got10k_names[name]]["success_score"]) for name in kit_auc}
    assert len(got10k_scores) == len(differences) == 100
    # docs/toolkits.md lists the scoring rules that differ: the first frame of Tiger1, and ground truth boxes at or
    # beyond the top or left edge.
    assert {name for name, difference in differences.items() if difference > 5e-4} <= {
        "Tiger1",
        "Biker",
        "Crowds",
        "Twinnings",
    }


@pytest.mark.parametrize("layout", RESULT_LAYOUTS)
def test_export_and_import_round_trip_preserves_scores(demo_bundle, layout):
    run_kit("export", demo_bundle, "--layout", layout, "--out", "exported")
    run_kit("import", "exported", "--dataset", "demo", "--out", "reimported")
    before, after = (
        {(row["method"], row["sequence"]): row for row in read_csv_rows(bundle_path)}
        for bundle_path in (demo_bundle, "reimported")
    )
    assert after.keys() == {key for key in before if key[0] != "goturn"}
    for key, row in after.items():
        assert float(row["jaccard"]) == pytest.approx(float(before[key]["jaccard"]), abs=1e-12)
        assert row["wall_fps"] == (before[key]["wall_fps"] if RESULT_LAYOUTS[layout].times_path else "")
        assert row["fps"] == row["peak_memory_bytes"] == ""


@pytest.mark.parametrize(
    ("layout", "result_path"),
    [
        ("got10k", "Jogging.2.txt"),
        ("pytracking", "default/Jogging_2.txt"),
        ("vot", "baseline/Jogging2/Jogging2_001.txt"),
    ],
)
def test_otb_multi_target_names_and_tiger1_start_frame_round_trip(real_data, layout, result_path):
    bundle = run_trackers(real_data / "otb", ["mosse"], ["Jogging-2", "Tiger1"])
    run_kit("export", bundle.path, "--layout", layout, "--out", "exported")
    assert Path("exported/mosse", result_path).exists()
    tiger_rows = Path("exported/mosse", re.sub(r"Jogging.?2", "Tiger1", result_path)).read_text().splitlines()
    assert len(tiger_rows) == (349 if layout == "pytracking" else 354)
    run_kit("import", "exported", "--dataset", real_data / "otb", "--out", "reimported")
    assert [run.trace_digest for run in load_bundle("reimported").record.runs] == [
        run.trace_digest for run in bundle.record.runs
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("21,17,24,24\n" * 7, "has 7 rows, but clip has 8 frames"),
        ("21,17,24,24\n" * 7 + "21,17,24\n", "line 8: expected x, y, w, h"),
    ],
)
def test_result_with_missing_rows_or_values_is_rejected(text, message):
    make_sequence("data/clip")
    Path("results/custom").mkdir(parents=True)
    Path("results/custom/clip.txt").write_text(text)
    assert message in run_kit("import", "results", "--dataset", "data", "--out", "out", expected_exit_code=2).stderr
    assert not Path("out").exists()


TRUTH_ROWS = "".join(f"{21 + n},17,24,24\n" for n in range(8))


def import_jaccard_scores(files):
    write_file_tree(".", files)
    run_kit("import", "results", "--dataset", "data", "--out", "out")
    return [float(row["jaccard"]) for row in read_csv_rows("out")]


@pytest.mark.parametrize("last_pixel", [0, 1])
def test_corner_format_is_detected_from_the_first_row(last_pixel):
    make_sequence("data/clip")
    corners = "".join(f"{21 + n},17,{45 + n - last_pixel},{41 - last_pixel}\n" for n in range(8))
    assert import_jaccard_scores({"results/custom/clip.txt": corners}) == [1]


def test_result_longer_than_lasot_ground_truth_is_truncated():
    lasot_files = {"data/cat-1/groundtruth.txt": TRUTH_ROWS, "data/cat-1/out_of_view.txt": "0," * 8}
    assert import_jaccard_scores(lasot_files | {"results/custom/cat-1.txt": TRUTH_ROWS + "1,1,1,1\n"}) == [1]


def test_pytracking_names_for_uav123_and_uav20l_are_imported():
    uav_files = {
        "data/data_seq/UAV123/x": "",
        "data/anno/UAV123/kite1_1.txt": TRUTH_ROWS,
        "data/anno/UAV20L/kite1.txt": TRUTH_ROWS,
    }
    results = dict.fromkeys(["results/custom/default/uav_kite1_1.txt", "results/custom/default/kite1.txt"], TRUTH_ROWS)
    assert import_jaccard_scores(uav_files | results) == [1, 1]


def test_got10k_dataset_is_exported_with_one_directory_per_sequence():
    name = "GOT-10k_Val_000001"
    files = {f"data/{name}/groundtruth.txt": TRUTH_ROWS, f"results/custom/{name}/{name}_001.txt": TRUTH_ROWS}
    import_jaccard_scores(files | {f"results/custom/{name}/{name}_time.txt": "0.25\n" * 8})
    run_kit("export", "out", "--layout", "got10k", "--out", "exported")
    assert Path(f"exported/custom/{name}/{name}_001.txt").read_text() == TRUTH_ROWS
    assert set(map(float, Path(f"exported/custom/{name}/{name}_time.txt").read_text().split())) == {0.25}
