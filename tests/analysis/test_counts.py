"""The commands handle the instruction counts of a virtual Pi. These tests read a stored bundle and boot no guest."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from kit.api import load_bundle
from kit.system.machine import describe_machine
from tests.support.boards import PI3_FILES, write_file_tree
from tests.support.commands import REPOSITORY_ROOT, read_csv_rows, run_kit
from tests.support.data import write_index_with_digest

VIRTUAL_PI_BUNDLE = REPOSITORY_ROOT / "results/reference/demo-virtual-pi"


def test_instruction_metrics_match_traces_and_no_time_is_reported():
    bundle = load_bundle(VIRTUAL_PI_BUNDLE)
    run_timings = [bundle.trace(run).timings for run in bundle.record.runs if run.key.method == "kcf"]
    update_instructions = np.concatenate([timings["cpu_instructions"][1:] for timings in run_timings])
    (row,) = (row for row in read_csv_rows(VIRTUAL_PI_BUNDLE, "method") if row["method"] == "kcf")
    assert float(row["instructions"]) == pytest.approx(update_instructions.mean())
    assert float(row["instructions_p95"]) == pytest.approx(np.percentile(update_instructions, 95), rel=0.01)
    assert float(row["init_instructions"]) == pytest.approx(
        np.mean([timings["cpu_instructions"][0] for timings in run_timings])
    )
    assert float(row["pi3_fps_ceiling"]) == pytest.approx(2 * 1.2e9 / update_instructions.mean())
    for row in read_csv_rows(VIRTUAL_PI_BUNDLE) + read_csv_rows(VIRTUAL_PI_BUNDLE, "method"):
        assert not [name for name, value in row.items() if value and re.search(r"_ns$|^(wall_)?fps", name)]
        assert row["emulated"] == "True"
    run_kit("validate", VIRTUAL_PI_BUNDLE)
    run_kit("export", VIRTUAL_PI_BUNDLE, "--layout", "got10k", "--out", "exported")
    assert not list(Path("exported").rglob("*time*"))


def test_min_fps_only_excludes_methods_and_max_instructions_selects_them():
    instructions_by_method = {
        row["method"]: float(row["instructions"])
        for row in read_csv_rows(VIRTUAL_PI_BUNDLE, "method")
        if row["instructions"]
    }
    stdout = " ".join(run_kit("recommend", VIRTUAL_PI_BUNDLE, "--min-fps", "60").stdout.split())
    assert "that might reach 60 FPS" in stdout
    assert "unproven" in stdout
    for constraint, max_instructions in ((("--min-fps", "60"), 40e6), (("--max-instructions", "8M"), 8e6)):
        records = json.loads(run_kit("recommend", VIRTUAL_PI_BUNDLE, *constraint, "--format", "json").stdout)
        eligible_methods = {record["method"] for record in records if not record["verdict"].startswith("out")}
        assert (
            eligible_methods
            == {name for name, instructions in instructions_by_method.items() if instructions <= max_instructions}
            != set()
        )
    assert "20M" in run_kit("recommend", VIRTUAL_PI_BUNDLE, "--max-instructions", "20", expected_exit_code=2).stderr
    assert (
        "no counts"
        in run_kit(
            "recommend", VIRTUAL_PI_BUNDLE.with_name("demo-amd64"), "--max-instructions", "9M", expected_exit_code=2
        ).stderr
    )


@pytest.mark.parametrize(("component", "reason"), [("qemu", "another QEMU"), ("kernel", "another kernel")])
def test_counts_from_different_qemu_or_kernel_are_not_compared(component, reason):
    document = json.loads(Path(shutil.copytree(VIRTUAL_PI_BUNDLE, "other"), "bundle.json").read_text())
    document["machine"]["virtual_pi"][component] = "99.0.0"
    write_index_with_digest("other", document)
    run_kit("diff", VIRTUAL_PI_BUNDLE, "other")
    assert reason in run_kit("diff", VIRTUAL_PI_BUNDLE, "other", "--max-slowdown", "1", expected_exit_code=1).stdout


def test_counts_are_never_compared_with_times():
    stdout = run_kit(
        "diff",
        VIRTUAL_PI_BUNDLE,
        VIRTUAL_PI_BUNDLE.with_name("demo-amd64"),
        "--subset",
        "--max-slowdown",
        "1",
        expected_exit_code=1,
    ).stdout
    assert "only A has instruction counts" in stdout


def test_report_plots_instructions_and_no_frame_rate():
    run_kit("report", VIRTUAL_PI_BUNDLE, "--out", "site")
    assert "Millions of instructions" in Path("site/figures/speed-against-accuracy.svg").read_text()
    assert not [
        file.name for file in Path("site/figures").glob("*.svg") if re.search(">FPS|Millisec", file.read_text())
    ]
    assert "--on virtual-pi" in Path("site/index.html").read_text()


@pytest.mark.parametrize(
    ("bogomips", "is_emulated"), [("125.00", True), ("108.00", False)], ids=["QEMU", "KVM on a Pi 4"]
)
def test_emulation_is_detected_in_guest_not_booted_by_kit(bogomips, is_emulated):
    guest_files = {"proc/cpuinfo": f"BogoMIPS\t: {bogomips}\nCPU part\t: 0xd03\n", "sys/bus/virtio/uevent": ""}
    assert describe_machine(0, write_file_tree("root", PI3_FILES | guest_files)).emulated == is_emulated
