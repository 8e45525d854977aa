"""Third-party formats of benchmarks, labels and results. Each encodes known boxes, which loading must reproduce."""

import json
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import scipy.io

from kit import api
from kit.base.errors import InputError
from kit.suites.registry import open_verified_dataset
from kit.suites.tracking.data.dataset_import import ImportOptions, import_frame_source, read_labels
from kit.suites.tracking.data.labels.annotations import ReaderHints
from kit.suites.tracking.interop.importer import import_results
from tests.support.boards import write_file_tree
from tests.support.commands import run_kit
from tests.support.data import make_video

WIDTH = 96
HEIGHT = 48
BOXES = np.array([[4 + 3 * step, 8, 12, 10] for step in range(6)], float)
BOXES_WITH_GAP = np.where(np.arange(6)[:, None] == 2, np.nan, BOXES)


def render_frame(box, colour=(255, 255, 255)):
    frame = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    x, y, width, height = np.nan_to_num(box).astype(int)
    frame[y : y + height, x : x + width] = colour
    return frame


def write_frames(directory, name_format="{:06}.png", first_number=1, boxes=BOXES, colour=(255, 255, 255)):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for number, box in enumerate(boxes, start=first_number):
        cv2.imwrite(f"{directory}/{name_format.format(number)}", render_frame(box, colour))


def format_rows(row_format, boxes=BOXES, origin=0):
    rows = (
        row_format.format(
            index=index,
            number=index + 1,
            x=x + origin,
            y=y + origin,
            w=w,
            h=h,
            right=x + w,
            bottom=y + h,
            is_absent=int(index == 2),
        )
        for index, (x, y, w, h) in enumerate(boxes.astype(int).tolist())
    )
    return "\n".join(rows) + "\n"


BOX_ROW_FORMAT = "{x},{y},{w},{h}"
NFS_ROW_FORMAT = '0 {x} {y} {right} {bottom} {number} 1 0 0 "puck"'
ANTI_UAV_LABELS = json.dumps(
    {"exist": [1, 1, 0, 1, 1, 1], "gt_rect": [[] if np.isnan(box[0]) else box for box in BOXES_WITH_GAP.tolist()]}
)
# Maps each layout to its annotation files, its frame directory and the expected ground truth.
BENCHMARKS = {
    "trackingnet": ({"anno/puck.txt": format_rows(BOX_ROW_FORMAT)}, "frames/puck", BOXES),
    "visdrone": (
        {"annotations/puck.txt": format_rows(BOX_ROW_FORMAT), "attributes/puck_attr.txt": "0,1"},
        "sequences/puck",
        BOXES,
    ),
    "uavdt": ({"anno/puck_gt.txt": format_rows(BOX_ROW_FORMAT)}, "UAV-benchmark-S/puck", BOXES),
    "tc128": (
        {"puck/puck_gt.txt": format_rows(BOX_ROW_FORMAT, BOXES[2:], 1), "puck/puck_frames.txt": "3,6"},
        "puck/img",
        BOXES[2:],
    ),
    "nfs": ({"puck/30/puck.txt": format_rows(NFS_ROW_FORMAT, BOXES.repeat(8, axis=0))}, "puck/30/puck", BOXES),
    "tlp": (
        {"puck/groundtruth_rect.txt": format_rows("{number},{x},{y},{w},{h},{is_absent}")},
        "puck/img",
        BOXES_WITH_GAP,
    ),
    "anti-uav": ({"puck/IR_label.json": ANTI_UAV_LABELS}, "puck", BOXES_WITH_GAP),
    "vot": ({"puck/groundtruth.txt": format_rows("m{x},{y},{w},{h},0,120")}, "puck/color", BOXES),
}


def assert_frames_match_truth(sequence, truth):
    np.testing.assert_allclose(sequence.truth, truth, atol=1e-4)
    for frame, box in zip(sequence.frames, truth, strict=True):
        rendered_box = cv2.boundingRect((cv2.imread(frame, 0) > 128).astype(np.uint8))
        assert np.isnan(box[0]) or rendered_box == pytest.approx(box, abs=1)


@pytest.mark.parametrize("layout", BENCHMARKS)
def test_benchmark_layout_loads_with_and_without_frames(layout):
    files, frame_directory, truth = BENCHMARKS[layout]
    write_file_tree("data", files)
    np.testing.assert_allclose(open_verified_dataset("data", "tracking", with_frames=False).sequences[0].truth, truth)
    write_frames(f"data/{frame_directory}")
    (sequence,) = open_verified_dataset("data", "tracking").sequences
    assert (sequence.name, sequence.layout) == ("puck", layout)
    assert_frames_match_truth(sequence, truth)


def test_uav123_subsequences_load_without_the_matlab_file():
    subsequences = {"group1_1": BOXES[:3], "group1_2": BOXES[2:]}
    write_file_tree(
        "data/anno/UAV123",
        {f"{name}.txt": format_rows(BOX_ROW_FORMAT, boxes, 1) for name, boxes in subsequences.items()},
    )
    write_frames("data/data_seq/UAV123/group1")
    for sequence in open_verified_dataset("data", "tracking").sequences:
        assert_frames_match_truth(sequence, subsequences[sequence.name])


def test_each_davis_object_is_a_sequence():
    write_frames("data/JPEGImages/480p/puck", first_number=0)
    Path("data/Annotations/480p/puck").mkdir(parents=True)
    for number, box in enumerate(BOXES_WITH_GAP):
        cv2.imwrite(
            f"data/Annotations/480p/puck/{number:06}.png",
            render_frame(box, (0, 128, 0)) + render_frame((60, 30, 5, 5), (0, 0, 128)),
        )
    first, second = open_verified_dataset("data", "tracking").sequences
    assert (first.name, second.name, first.truth[3].tolist()) == ("puck-1", "puck-2", [60, 30, 5, 5])
    assert_frames_match_truth(second, BOXES_WITH_GAP)


@pytest.mark.parametrize(("video", "table"), [("puck/video.avi", "puck/boxes.csv"), ("puck.avi", "puck.csv")])
def test_directory_of_videos_with_box_tables_loads_without_import(video, table):
    write_file_tree("data", {table: "x,y,w,h\n" + format_rows(BOX_ROW_FORMAT)})
    make_video(f"data/{video}", map(render_frame, BOXES))
    (sequence,) = open_verified_dataset("data", "tracking").sequences
    assert sequence.name == "puck"
    assert_frames_match_truth(sequence, BOXES)


def import_sequence(labels, options=None, source="f", **hints):
    if source == "f":
        write_frames("f")
    annotations = read_labels(Path(source), Path(labels), ReaderHints(**hints), None)
    import_frame_source(Path(source), annotations, Path("clip"), options or ImportOptions(), lambda *_: None)
    return open_verified_dataset("clip", "tracking").sequences[0]


def convert_to_percentages(box):
    return dict(zip(("x", "y", "width", "height"), (100 * box / ([WIDTH, HEIGHT] * 2)).tolist(), strict=True))


def build_video_export(key_frame_specs, frame_count, duration=0.2):
    keys = [
        {"frame": frame, "enabled": enabled, **convert_to_percentages(BOXES[index])}
        for frame, index, enabled in key_frame_specs
    ]
    value = {"framesCount": frame_count, "duration": duration, "labels": ["puck"], "sequence": keys}
    return [{"annotations": [{"result": [{"type": "videorectangle", "value": value}]}]}]


LABELLED_INDICES = [5, 4, 3, 1, 0]
COCO = {
    "images": [
        {"id": 90 - index, "file_name": f"a/{index + 1:06}.png", "width": 2 * WIDTH, "height": 2 * HEIGHT}
        for index in LABELLED_INDICES
    ],
    "annotations": [
        {"image_id": 90 - index, "category_id": 1, "bbox": (2 * BOXES[index]).tolist()} for index in LABELLED_INDICES
    ],
    "categories": [{"id": 1, "name": "puck"}],
}
LABEL_STUDIO_IMAGES = [
    {
        "data": {"image": f"/data/upload/3/0a1b2c3d-{index + 1:06}.png"},
        "annotations": [{"result": [{"value": convert_to_percentages(BOXES[index])}]}],
    }
    for index in LABELLED_INDICES
]
YOLO = {
    f"labels/{index + 1:06}.txt": "0 {} {} {} {}\n".format(*(BOXES[index] + [6, 5, 0, 0]) / ([WIDTH, HEIGHT] * 2))
    for index in LABELLED_INDICES
}
LABELS = {
    "coco": {"labels.json": json.dumps(COCO)},
    "label studio, video": {
        "labels.json": json.dumps(build_video_export([(1, 0, True), (2, 1, False), (4, 3, True), (6, 5, True)], 6))
    },
    "label studio, images": {"labels.json": json.dumps(LABEL_STUDIO_IMAGES)},
    "anti-uav": {"labels.json": ANTI_UAV_LABELS},
    "yolo": YOLO | {"labels/classes.txt": "puck\n", "labels/000003.txt": ""},
    "darklabel": {
        "labels.txt": "".join(
            format_rows("{index},puck,0,{x},{y},{w},{h}").splitlines(True)[index] for index in sorted(LABELLED_INDICES)
        )
    },
}


@pytest.mark.parametrize("tool", LABELS)
def test_label_export_format_is_imported(tool):
    write_file_tree(".", LABELS[tool])
    assert_frames_match_truth(import_sequence(next(Path().glob("labels*"))), BOXES_WITH_GAP)
    assert cv2.imread("clip/preview.jpg").shape[1] == 4 * 320


def test_label_studio_frame_rate_is_converted_to_the_video_frame_rate():
    make_video("v.avi", map(render_frame, BOXES), frame_rate=10)
    Path("labels.json").write_text(json.dumps(build_video_export([(1, 0, True), (16, 5, True)], 18, duration=0.6)))
    assert_frames_match_truth(import_sequence("labels.json", source="v.avi"), BOXES)


@pytest.mark.parametrize("content", ['{"shapes": []}', "[1, 2]"])
def test_unknown_label_format_is_reported(content):
    Path("labels.json").write_text(content)
    with pytest.raises(InputError, match="unknown format"):
        import_sequence("labels.json")


def test_import_applies_frame_range_and_max_size():
    Path("boxes.txt").write_text(format_rows(BOX_ROW_FORMAT))
    assert_frames_match_truth(
        import_sequence("boxes.txt", ImportOptions(frame_range=range(2, 5), max_size=(48, 48)), origin=0),
        BOXES[2:5] / 2,
    )


def test_first_box_exports_a_frame_and_live_writes_an_overlay_video():
    make_video("v.avi", map(render_frame, BOXES))
    run_kit("data", "first-box", "v.avi", "--out", "grid.png")
    run_kit("data", "first-box", "v.avi", "--frame", 3, "--out", "page.html")
    assert "--frames 3-" in Path("page.html").read_text()
    run_kit("data", "import", "v.avi", "--box", "10,8,12,10", "--frames", "3-", "--out", "clip")
    assert len(open_verified_dataset("clip", "tracking").sequences[0].frames) == 4
    run_kit("live", "v.avi", "-t", "lite", "--box", "4,8,12,10", "--video", "drawn.avi")
    capture = cv2.VideoCapture("drawn.avi")
    assert capture.get(cv2.CAP_PROP_FRAME_COUNT) == len(BOXES)
    first_frame = capture.read()[1].astype(int)
    assert (first_frame[..., 2] - first_frame[..., 0] > 60).any()  # The box outline is yellow.


def import_and_score_results(files):
    write_file_tree(".", {"data/puck/groundtruth.txt": format_rows(BOX_ROW_FORMAT)} | files)
    import_results(Path("results"), "data", Path("b"))
    return api.rows("b", scoring="paper")[0]


@pytest.mark.parametrize(
    "lost_row", ["nan,nan,nan,nan", "NaN", "0,0,0,0", "0", "-1,-1,-1,-1", "-1", "None", "lost", "[]", "", ",,,"]
)
def test_lost_frame_is_recognised_in_every_notation(lost_row):
    rows = format_rows(BOX_ROW_FORMAT).splitlines()
    row = import_and_score_results({"results/t/puck.txt": "\n".join([*rows[:2], lost_row, *rows[3:]]) + "\n"})
    assert (row["jaccard"], row["lost_share"]) == pytest.approx((5 / 6, 1 / 5))


def test_vot_binary_results_are_imported():
    regions = [struct.pack("<BI", 0, 1), *(struct.pack("<B4f", 1, *box) for box in BOXES[1:4])]
    regions += [
        struct.pack("<BH8f", 2, 4, 16, 8, 28, 8, 28, 18, 16, 18),
        struct.pack("<BhhHHH2H", 3, 19, 8, 12, 10, 2, 0, 120),
    ]
    Path("results/t/baseline/puck").mkdir(parents=True)
    Path("results/t/baseline/puck/puck_001.bin").write_bytes(struct.pack("<hI", 1, 6) + b"".join(regions))
    assert import_and_score_results({})["jaccard"] == 1


def test_otb_matlab_results_are_imported_from_a_flat_directory():
    Path("results").mkdir()
    scipy.io.savemat("results/Puck_my_tracker.mat", {"results": np.array([{"type": "rect", "res": BOXES}], object)})
    assert [import_and_score_results({})[name] for name in ("method", "jaccard")] == ["my_tracker", 1]


def test_got10k_computes_the_same_ao_and_sr_from_the_export():
    experiments = pytest.importorskip("got10k.experiments", reason="needs `make peers`")
    random = np.random.default_rng(0)
    names = [f"GOT-10k_Val_{number:06}" for number in (1, 2)]
    write_file_tree("data/val", {"list.txt": "\n".join(names)})
    for name in names:
        write_frames(f"data/val/{name}", "{:08}.jpg")
        meta = f"[METAINFO]\nanno_fps: 10Hz\nresolution: ({WIDTH}, {HEIGHT})\n"
        flags = {"absence.label": "0\n" * 6, "cut_by_image.label": "0\n" * 6, "cover.label": "8\n8\n0\n8\n8\n8\n"}
        write_file_tree(
            f"data/val/{name}", {"groundtruth.txt": format_rows(BOX_ROW_FORMAT), "meta_info.ini": meta, **flags}
        )
        for repeat in (1, 2, 3):
            noisy_boxes = (
                BOXES
                + random.integers(-4, 3, BOXES.shape) * (np.arange(6) > 0)[:, None]
                - [[4 * (repeat == 3), 0, 0, 0]] * (np.arange(6) > 0)[:, None]
            )
            write_file_tree(
                f"got10k_results/t/{name}",
                {
                    f"{name}_00{repeat}.txt": format_rows(BOX_ROW_FORMAT, noisy_boxes),
                    f"{name}_time.txt": "0.1,0.1,0.1\n" * 6,
                },
            )
    run_kit("import", "got10k_results", "--dataset", "data/val", "--out", "b")
    run_kit("export", "b", "--layout", "got10k", "--out", "results/GOT-10k")
    experiment = experiments.ExperimentGOT10k("data", subset="val")
    experiment.plot_curves = lambda *_: None
    expected = experiment.report(["t"])["t"]["overall"]
    (row,) = api.rows("b")
    assert (row["scoring"], row["runs"]) == ("got10k", 6)
    assert (row["ao"], row["sr50"]) == pytest.approx((expected["ao"], expected["sr"]))
