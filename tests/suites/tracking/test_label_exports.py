"""File names and rows as Label Studio, Roboflow and Ultralytics write them."""

import hashlib
import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from kit.base.errors import InputError
from kit.data.frames import list_frames
from kit.suites.registry import open_verified_dataset
from kit.suites.tracking.data.dataset_import import ImportOptions, import_frame_source, read_labels
from kit.suites.tracking.data.labels.annotations import ReaderHints
from tests.support.boards import write_file_tree
from tests.support.data import make_video

WIDTH = 96
HEIGHT = 48
BOXES = np.array([[4 + 3 * index, 8, 12, 10] for index in range(6)], float)


def make_hash(seed, length=8):
    return hashlib.sha256(str(seed).encode()).hexdigest()[:length]


ORIGINAL_STEMS = [f"clip.mp4 ({index + 8})" for index in range(6)]
EXPORTED_STEMS = {
    "upload": [f"{make_hash(index)}-clip.mp4_{index + 8}" for index in range(6)],
    "download": [f"{make_hash(index)}__clip.mp4 ({index + 8})" for index in range(6)],
    "downloaded upload": [f"{make_hash(-index)}__{make_hash(index)}-clip.mp4_{index + 8}" for index in range(6)],
    "roboflow": [f"clip_mp4-{index + 8}-_png.rf.{make_hash(index, 32)}" for index in range(6)],
    "upload in roboflow": [
        f"{make_hash(index)}-clip_mp4_{index + 8}_png.rf.{make_hash(index, 32)}" for index in range(6)
    ],
}


def render_frame(box):
    frame = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    x, y, width, height = box.astype(int)
    frame[y : y + height, x : x + width] = 255
    return frame


def write_images(stems, boxes=BOXES, directory="images"):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for stem, box in zip(stems, boxes, strict=True):
        cv2.imwrite(f"{directory}/{stem}.png", render_frame(box))


def format_coordinates(box, shape="box"):
    x, y, width, height = box / ([WIDTH, HEIGHT] * 2)
    values = [x + width / 2, y + height / 2, width, height]
    if shape == "polygon":
        values = [x, y, x + width, y, x + width, y + height, x, y + height]
    if shape == "pose":
        values += [x, y, 0.9] * 17
    return " ".join(f"{value:g}" for value in values)


def write_labels(label_format, stems, boxes=BOXES):
    pairs = list(zip(stems, boxes.tolist(), strict=True))
    if label_format == "yolo":
        write_file_tree("labels", {f"{stem}.txt": f"0 {format_coordinates(np.array(box))}\n" for stem, box in pairs})
        return "labels"
    if label_format == "csv":
        rows = [f"{stem}.png,{WIDTH},{HEIGHT},puck,{x},{y},{x + w},{y + h}\n" for stem, (x, y, w, h) in pairs]
        Path("labels.csv").write_text("filename,width,height,class,xmin,ymin,xmax,ymax\n" + "".join(rows))
        return "labels.csv"
    document = {
        "images": [{"id": index, "file_name": f"images\\{stem}.png"} for index, stem in enumerate(stems)],
        "annotations": [{"image_id": index, "bbox": box} for index, (_, box) in enumerate(pairs)],
    }
    if label_format == "label-studio":
        percentages = (boxes * 100 / ([WIDTH, HEIGHT] * 2)).tolist()
        document = [
            {
                "data": {"image": f"/data/upload/1/{stem}.png"},
                "annotations": [{"result": [{"value": dict(zip(("x", "y", "width", "height"), box, strict=True))}]}],
            }
            for stem, box in zip(stems, percentages, strict=True)
        ]
    Path("labels.json").write_text(json.dumps(document))
    return "labels.json"


def import_dataset(source, labels, **hints):
    annotations = read_labels(Path(source), Path(labels), ReaderHints(origin=0, **hints), None)
    return "\n".join(import_frame_source(Path(source), annotations, Path("out"), ImportOptions(), lambda *_: None))


def assert_dataset_matches(expected_truth=BOXES):
    (sequence,) = open_verified_dataset("out", "tracking").sequences
    np.testing.assert_allclose(sequence.truth, expected_truth, atol=1e-3)
    rendered_boxes = [cv2.boundingRect((cv2.imread(path, 0) > 128).astype(np.uint8)) for path in sequence.frames]
    np.testing.assert_allclose(rendered_boxes, BOXES, atol=1)


def remove_boxes(*indices):
    return np.where(np.isin(np.arange(len(BOXES)), indices)[:, None], np.nan, BOXES)


@pytest.mark.parametrize("uses_originals", [False, True])
@pytest.mark.parametrize("label_format", ["yolo", "coco", "csv", "label-studio"])
@pytest.mark.parametrize("naming", EXPORTED_STEMS)
def test_hashes_in_names_affect_neither_order_nor_matching(naming, label_format, uses_originals):
    write_images(ORIGINAL_STEMS if uses_originals else EXPORTED_STEMS[naming])
    import_dataset("images", write_labels(label_format, EXPORTED_STEMS[naming]))
    assert_dataset_matches()


@pytest.mark.parametrize("naming", EXPORTED_STEMS)
def test_frame_column_follows_original_numbers(naming):
    write_images(EXPORTED_STEMS[naming])
    Path("boxes.csv").write_text("frame,x,y,w,h\n8,4,8,12,10\n13,19,8,12,10\n")
    import_dataset("images", "boxes.csv")
    assert_dataset_matches(remove_boxes(1, 2, 3, 4))


def test_date_prefix_is_not_a_hash():
    stems = ["20240101-235958", "20240101-235959", "20240102-000000"]
    write_images(stems, BOXES[:3])
    assert list(list_frames(Path("images"))) == [f"{stem}.png" for stem in stems]


@pytest.mark.parametrize("label_format", ["yolo", "coco", "csv"])
@pytest.mark.parametrize("naming", ["upload", "roboflow"])
def test_duplicate_frame_is_reported_and_removing_its_image_suffices(naming, label_format):
    duplicate = EXPORTED_STEMS[naming][3].replace(make_hash(3), "abcdef01")
    stems = [*EXPORTED_STEMS[naming], duplicate]
    boxes = np.vstack([BOXES, [60, 30, 12, 10]])
    write_images(stems, boxes)
    labels = write_labels(label_format, stems, boxes)
    with pytest.raises(InputError, match=r"abcdef01.* are the same frame"):
        import_dataset("images", labels)
    Path(f"images/{duplicate}.png").unlink()
    assert duplicate in import_dataset("images", labels)
    assert_dataset_matches()


def test_boxes_of_another_roboflow_version_are_rejected():
    write_images([stem[:-1] + "z" for stem in EXPORTED_STEMS["roboflow"]])
    with pytest.raises(InputError, match="there is no image named"):
        import_dataset("images", write_labels("coco", EXPORTED_STEMS["roboflow"]))


def write_video_labels(row_suffixes, shape="box", prefix="clip_", first_number=1):
    """Write clip.avi and a label file for each frame whose entry in `row_suffixes` is not None."""
    make_video("clip.avi", map(render_frame, BOXES))
    for number, (box, row_suffix) in enumerate(zip(BOXES, row_suffixes, strict=True), start=first_number):
        if row_suffix is not None:
            write_file_tree("labels", {f"{prefix}{number}.txt": f"0 {format_coordinates(box, shape)} {row_suffix}\n"})


@pytest.mark.parametrize("shape", ["box", "polygon", "pose"])
@pytest.mark.parametrize("row_suffix", ["", "{confidence}", "1", "7", "{confidence} 1", "{confidence} 7"])
def test_ultralytics_rows_may_end_with_confidence_and_track_id(shape, row_suffix):
    row_suffixes = [row_suffix.format(confidence=confidence) for confidence in (0.9, 1, 0.5, 0.25, 0.8, 0.7)]
    row_suffixes[2] = row_suffixes[5] = None
    write_video_labels(row_suffixes, shape)
    write_file_tree("labels", {"other_3.txt": "0 0.5 0.5 0.1 0.1\n", "clip_2_3.txt": "0 0.5 0.5 0.1 0.1\n"})
    import_dataset("clip.avi", "labels")
    assert_dataset_matches(remove_boxes(2, 5))


def test_track_survives_class_change_and_untracked_detections_are_ignored():
    write_video_labels(["0.9 4", "0.9 4", "0.3", "0.9 4", "0.9 4", "0.9 4"])
    Path("labels/clip_4.txt").write_text("5" + Path("labels/clip_4.txt").read_text()[1:])
    assert "Ignored 1 detections" in import_dataset("clip.avi", "labels")
    assert_dataset_matches(remove_boxes(2))


def test_each_track_id_is_a_sequence():
    write_video_labels(["0.9 1"] * 6)
    for path in Path("labels").iterdir():
        path.write_text(path.read_text() + "0 0.75 0.75 0.125 0.25 0.6 2\n")
    import_dataset("clip.avi", "labels")
    first, second = open_verified_dataset("out", "tracking").sequences
    np.testing.assert_allclose(first.truth, BOXES, atol=1e-3)
    np.testing.assert_allclose(second.truth, [[66, 30, 12, 12]] * 6)


@pytest.mark.parametrize(("prefix", "first_number"), [("clip_", 0), ("renamed_", 1), ("clip_00", 1)])
def test_other_numbered_names_require_first_frame(prefix, first_number):
    write_video_labels([""] * 6, prefix=prefix, first_number=first_number)
    with pytest.raises(InputError, match="--first-frame"):
        import_dataset("clip.avi", "labels")
    import_dataset("clip.avi", "labels", first_frame_number=first_number)
    assert_dataset_matches()


def test_labels_of_two_runs_are_rejected():
    write_video_labels([""] * 6)
    write_file_tree("labels/track2", {"clip_2.txt": "0 0.5 0.5 0.1 0.1\n"})
    with pytest.raises(InputError, match="label the same frame"):
        import_dataset("clip.avi", "labels")


def test_polygon_ending_on_the_bottom_edge_is_not_a_track_id():
    write_images(["1", "2"], BOXES[:2])
    write_file_tree("labels", dict.fromkeys(["1.txt", "2.txt"], "0 0.25 0.5 0.5 0.25 0.75 0.5 0.5 1\n"))
    with pytest.raises(InputError, match="coordinate or a track ID"):
        import_dataset("images", "labels")
    write_file_tree("labels", dict.fromkeys(["1.txt", "2.txt"], "0 0.25 0.5 0.5 0.25 0.75 0.5 0.5 1.0\n"))
    import_dataset("images", "labels")
    assert open_verified_dataset("out", "tracking").sequences[0].truth.tolist() == [[24, 12, 48, 36]] * 2
