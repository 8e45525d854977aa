"""The commands of docs/tutorial.md run unmodified on synthetic clips."""

import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np

from tests.support.commands import REPOSITORY_ROOT, read_csv_rows
from tests.support.data import make_video

TUTORIAL_TEXT = (REPOSITORY_ROOT / "docs/tutorial.md").read_text()


def write_labelled_clip(name, seed):
    """Write a video of a textured square that moves right, and a CSV file with a box for every fifth frame."""
    random = np.random.default_rng(seed)
    background = cv2.resize(random.integers(90, 160, (9, 16, 3), dtype=np.uint8), (854, 480))
    target = cv2.resize(random.integers(0, 255, (8, 8, 3), dtype=np.uint8), (80, 80))
    frames = []
    for index in range(11):
        frames.append(background.copy())
        frames[-1][200:280, 300 + 4 * index : 380 + 4 * index] = target
    make_video(f"{name}.mp4", frames)
    header = re.search(r"```csv\n(.*\n)", TUTORIAL_TEXT)[1]
    Path(f"{name}.csv").write_text(
        header + "".join(f"{index + 1},{300 + 4 * index},200,80,80\n" for index in (0, 5, 10))
    )


def test_tutorial_commands_produce_report_from_clips():
    for seed, name in enumerate(("dog", "car", "horse")):
        write_labelled_clip(name, seed)
    # The first block installs the kit, and the last needs a Pi.
    _, *blocks, _ = re.findall(r"```sh\n(.*?)```", TUTORIAL_TEXT, re.DOTALL)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    result = subprocess.run(["bash", "-ec", "".join(blocks)], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "tuned on" not in result.stdout, "the user's clip 'dog' must not match the DAVIS sequence of that name"
    assert min(float(row["jaccard"]) for row in read_csv_rows("desk", "method")) > 0.7
    page = Path("report/index.html").read_text()
    assert "A tracker for the rover" in page
    assert re.search(r"Choose (kcf|csrt|medianflow|lite)", page)
