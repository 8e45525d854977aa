import os
import re
import subprocess
import sys

import pytest

from tests.support.commands import REPOSITORY_ROOT, build_kit_command, run_kit
from tests.support.data import make_sequence


def test_help_imports_no_heavy_dependency():
    import_log = run_kit("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "typer" in import_log
    assert not re.search(r"\b(cv2|matplotlib|numpy|docker)\b", import_log)


def test_worker_imports_no_unnecessary_module():
    script = "import sys, kit.runner.forkserver, kit.suites.tracking.workload, kit.suites.features.workload"
    script += "; print(*sys.modules)"
    module_names = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"psutil", "msgspec", "rich", "typer", "kit.base.errors"} & set(module_names)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run otb10", "Did you mean 'otb100'"),
        ("run otb100", "kit data fetch otb100"),
        ("run ./nowhere", "no such directory"),
        ("run .", "holds no sequences"),
        ("run -s moton", "Did you mean 'motion'"),
        ("run --memory 862", "with a unit"),
        ("run --jobs many", "--jobs must be"),
        ("run --jobs 999", "Lower --jobs"),
        ("run --cpu 999", "--cpu 999 is not available"),
        ("run --shard 3/2", "--shard must be I/N"),
        ("run --time-limit soon", "not a duration"),
        ("run --scale 0", "--scale must be"),
        ("run --flavour exact", "Add --docker"),
        ("run testbed", "kit features"),
        ("features --study 3z", "Unknown study"),
        ("show nothing", "is not a bundle"),
    ],
)
def test_invalid_arguments_print_one_line_with_fix(arguments, message):
    result = run_kit(*arguments.split(), expected_exit_code=2)
    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n"), os.listdir()) == ("", 1, [])


def test_the_docs_link_only_to_files_that_exist():
    pages = [REPOSITORY_ROOT / "README.md", *REPOSITORY_ROOT.glob("docs/*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_verbose_logs_steps_and_traceback_in_any_argument_position():
    arguments = ("run", make_sequence("clip", frame_count=2), "-t", "mosse")
    assert "kit.orchestration" not in run_kit(*arguments, "--out", "a").stderr
    assert "b lacks 1 of 1 runs" in run_kit(*arguments, "--out", "b", "--verbose").stderr
    result = subprocess.run(build_kit_command("--verbose", "data", "verify", "missing"), capture_output=True, text=True)
    assert (result.returncode, "Traceback" in result.stderr) == (2, True)
