import csv
import os
import shutil
import time
from pathlib import Path

import pytest

from kit.base.errors import CheckError, InputError
from kit.data import digests, lockfile, verify
from kit.data.resolve import locate_dataset
from kit.suites.registry import list_suite_layouts
from tests.support.commands import run_kit
from tests.support.data import make_sequence


def load_dataset(directory, *sequence_names, **options):
    return verify.load_dataset(locate_dataset(str(directory), list_suite_layouts()), sequence_names, **options)


def flip_one_bit(path):
    """Flip one bit of the file at `path`, and preserve its size and modification time."""
    original_stat = path.stat()
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (flip_one_bit, "changed frame clip/img/0003.jpg"),
        (Path.unlink, "missing frame clip/img/0003.jpg"),
        (lambda frame: shutil.copy(frame, frame.with_name("0099.jpg")), "extra frame clip/img/0099.jpg"),
        (lambda _: Path("data/clip/groundtruth_rect.txt").write_text("1,1,9,9\n" * 8), "groundtruth_rect.txt: changed"),
        (lambda _: make_sequence("data/new"), "extra new/groundtruth_rect.txt"),
        (lambda _: shutil.rmtree("data/clip"), "missing clip/groundtruth_rect.txt"),
    ],
)
def test_damage_to_locked_directory_is_reported_and_stops_run(damage, message):
    make_sequence("data/clip")
    run_kit("data", "lock", "data")
    damage(Path("data/clip/img/0003.jpg"))
    assert message in run_kit("run", "data", "-t", "kcf", expected_exit_code=1).stderr
    assert not Path("results").exists()


def test_locking_again_accepts_changes_only_when_forced():
    run_kit("data", "lock", make_sequence("clip"))
    flip_one_bit(Path("clip/img/0001.jpg"))
    run_kit("data", "lock", "clip", expected_exit_code=1)
    run_kit("data", "lock", "clip", "--force")
    Path("clip").rename("renamed")
    assert "match the lock" in run_kit("data", "verify", "renamed").stdout


def test_lockfile_of_read_only_directory_is_stored_in_kit_home(isolated_home):
    make_sequence("clip").chmod(0o555)
    assert str(isolated_home) in run_kit("data", "lock", "clip").stdout
    assert load_dataset("clip").pinning == "lock"


def test_a_damaged_demo_stops_a_run_until_it_is_fetched_again(isolated_home):
    run_kit("data", "fetch", "demo")
    flip_one_bit(isolated_home / "data/demo/blur/img/0007.ppm")
    assert "changed frame blur/img/0007.ppm" in run_kit("run", expected_exit_code=1).stderr
    run_kit("data", "fetch", "demo")
    shutil.copytree(isolated_home / "data/demo/blur", "copy")
    assert load_dataset("copy").rendered


def test_digest_cache_skips_unchanged_files_and_detects_change_with_same_size_and_mtime(monkeypatch):
    directory = make_sequence("clip") / "img"
    monkeypatch.setattr(digests, "MIN_CACHEABLE_AGE_NS", 0)
    digests_before = digests.scan_frames(directory).digests
    hashed_contents = []
    monkeypatch.setattr(
        digests,
        "compute_digest",
        lambda content, compute_digest=digests.compute_digest: (
            hashed_contents.append(content) or compute_digest(content)
        ),
    )
    time.sleep(0.02)
    flip_one_bit(directory / "0003.jpg")
    digests_after = digests.scan_frames(directory).digests
    assert [name for name in digests_before if digests_before[name] != digests_after[name]] == ["0003.jpg"]
    assert sum(content.startswith(b"\xff\xd8") for content in hashed_contents) == 1


def test_a_truncated_jpeg_stops_an_unlocked_run_too():
    frame = make_sequence("clip") / "img/0005.jpg"
    frame.write_bytes(frame.read_bytes()[:-200])
    assert "0005.jpg is truncated" in run_kit("run", "clip", "-t", "kcf", expected_exit_code=2).stderr


def test_undecodable_frame_is_reported_and_not_scored():
    (make_sequence("clip") / "img/0005.jpg").write_text("<html>Not found</html>")
    assert "0005.jpg cannot be decoded" in run_kit("run", "clip", "-t", "kcf", expected_exit_code=1).stderr


def test_missing_frame_in_unlocked_directory_is_reported():
    (make_sequence("clip") / "img/0005.jpg").unlink()
    with pytest.raises(CheckError, match=r"missing frame 0005\.jpg"):
        load_dataset("clip")


def test_mismatched_box_and_frame_counts_are_rejected():
    (make_sequence("clip") / "groundtruth_rect.txt").write_text("21,17,24,24\n" * 6)
    with pytest.raises(InputError, match="6 boxes for the 8 images"):
        load_dataset("clip")


def test_lockfile_defines_otb_subsets():
    sequence_counts = {
        name: len(lockfile.load_effective_lock().resolve_dataset(name)[1].sequences)
        for name in ("otb100", "otb2013", "otb-tb50")
    }
    assert sequence_counts == {"otb100": 100, "otb2013": 51, "otb-tb50": 50}


def test_real_otb_sample_matches_lockfile(real_data, isolated_home):
    run_kit("data", "fetch", "otb-sample", "--from", real_data / "otb")
    assert "13 sequences, 3,127 frames match the lock" in run_kit("data", "verify", "otb-sample").stdout


def test_every_otb_sequence_gets_the_frames_of_its_published_range(real_data):
    """The images are placeholders, numbered as in the official archives."""
    with (real_data / "otb-annotations/targets.csv").open() as file:
        targets = {row["name"]: row for row in csv.DictReader(file)}
    irregular_names = (
        "David",
        "Football1",
        "Freeman3",
        "Freeman4",
        "Diving",
        "BlurCar1",
        "BlurCar3",
        "BlurCar4",
        "Board",
        "Tiger1",
    )
    selected_rows = [
        row for row in targets.values() if row["folder"] in (*irregular_names, "Jogging", "Skating2", "Human4")
    ]
    for row in selected_rows:
        directory = Path("otb", row["folder"])
        (directory / "img").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(
            real_data / "otb-annotations" / row["folder"] / row["truth_file"], directory / row["truth_file"]
        )
        first_frame_number = int(row["first_frame"]) if row["folder"].startswith("BlurCar") else 1
        for number in range(
            first_frame_number, int(row["last_frame"]) + 1 + 9 * (row["folder"] in irregular_names[1:5])
        ):
            (directory / "img" / f"{number:0{5 if row['folder'] == 'Board' else 4}}.jpg").write_text("placeholder")
    Path("otb/Human4/groundtruth_rect.1.txt").touch()

    sequences_by_name = {sequence.name: sequence for sequence in load_dataset("otb").sequences}
    assert sequences_by_name.keys() == {row["name"] for row in selected_rows}
    for name, sequence in sequences_by_name.items():
        numbers = [int(Path(frame).stem) for frame in sequence.frames]
        assert numbers == list(range(int(targets[name]["first_frame"]), int(targets[name]["last_frame"]) + 1))
        assert len(sequence.truth) == len(numbers)
        assert " ".join(sequence.attributes) == targets[name]["attributes"]
    sixth_row = (real_data / "otb-annotations/Tiger1/groundtruth_rect.txt").read_text().splitlines()[5]
    assert (sequences_by_name["Tiger1"].truth[0] + [1, 1, 0, 0]).tolist() == [
        float(value) for value in sixth_row.replace(",", " ").split()
    ]
    assert len(load_dataset(real_data / "otb-annotations", with_frames=False).sequences) == 100


@pytest.mark.parametrize(
    ("locked_path", "dataset_path"),
    [("all/a", "all"), ("all", "all/a"), ("all/a", "links"), ("all", "links/a"), (".", "all")],
)
def test_lockfile_applies_to_parent_child_and_symlinked_directories(locked_path, dataset_path):
    make_sequence("top/all/a")
    Path("top/links").mkdir()
    run_kit("data", "lock", Path("top", locked_path))
    if locked_path != ".":
        Path("top/links/a").symlink_to(Path("top/all/a").resolve())
    assert load_dataset(Path("top", dataset_path)).pinning == "lock"
    flip_one_bit(Path("top/all/a/img/0003.jpg"))
    with pytest.raises(CheckError, match=r"changed frame .*0003.jpg"):
        load_dataset(Path("top", dataset_path))


def test_missing_truth_of_locked_sequence_is_detected_from_parent_directory():
    make_sequence("all/b")
    run_kit("data", "lock", make_sequence("all/a"))
    Path("all/a/groundtruth_rect.txt").unlink()
    with pytest.raises(CheckError, match=r"missing groundtruth_rect.txt"):
        load_dataset("all")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda truth: truth.rename(truth.with_suffix(".txt.txt")), "groundtruth_rect.txt.txt, which fits no layout"),
        (lambda truth: truth.rename(truth.with_name("boxes.txt")), "b/img has frames but no truth"),
        (lambda _: Path("all/c").symlink_to("/nonexistent"), "c is a broken symbolic link"),
        (lambda _: make_sequence("all/1/2/3/4/deep"), "deep is more than 4 levels down"),
    ],
)
def test_malformed_sequence_is_reported_instead_of_skipped(damage, message):
    make_sequence("all/a")
    damage(make_sequence("all/b") / "groundtruth_rect.txt")
    with pytest.raises(InputError, match=message):
        load_dataset("all")
    assert len(load_dataset("all", "a").sequences) == 1


def test_nested_sequence_and_misnamed_second_target_are_detected():
    make_sequence(make_sequence("a") / "b")
    assert [sequence.name for sequence in load_dataset("a").sequences] == ["a", "b"]
    shutil.copy("a/groundtruth_rect.txt", "a/groundtruth_rect_2.txt")
    with pytest.raises(InputError, match="would be left out"):
        load_dataset("a")


def test_per_target_copies_of_otb_video_load_as_one_sequence_per_target():
    for name in ("Jogging", "Jogging-1", "Jogging-2"):
        truth = make_sequence(f"otb/{name}") / "groundtruth_rect.txt"
        truth.with_suffix(".2.txt").write_text("31,17,9,9\n" * 8)
        truth.rename(truth.with_suffix(".1.txt"))
    assert {sequence.name: sequence.truth[0, 0] for sequence in load_dataset("otb").sequences} == {
        "Jogging-1": 20,
        "Jogging-2": 30,
    }
