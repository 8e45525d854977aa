"""A program is measured again after an edit to any of its files, however it is started."""

import os
import sys
from pathlib import Path

import pytest

from kit.api import Options, run_trackers
from tests.support.boards import write_file_tree
from tests.support.data import make_sequence

PROGRAM = """
import shlex, sys
from core import steps
def main():
    open("log.txt", "a").write("started")
    print('@@TRAX:hello "trax.version=3" "trax.image=path;" "trax.region=rectangle;"', flush=True)
    for words in map(shlex.split, sys.stdin):
        if words[0].endswith("initialize"):
            x, y, width, height = map(float, words[2].split(","))
        else:
            open(words[1].removeprefix("file://"), "rb").read()
            x += steps.STEP_PX
        print(f'@@TRAX:state "{x},{y},{width},{height}"', flush=True)
main()
"""
SHELL_PROGRAM = """#!/bin/sh
. "$(dirname "$0")/steps.sh"
echo '@@TRAX:hello "trax.version=3" "trax.image=path;" "trax.region=rectangle;"'
x=21
while read -r line; do echo "@@TRAX:state \\"$x,17,24,24\\""; x=$((x + STEP_PX)); done
"""


@pytest.mark.parametrize(
    ("command", "edited_file"),
    [
        (f"{sys.executable} -m package.program", "library/core/steps.py"),
        ("console-script", "library/core/steps.py"),
        ("env MODE=1 sh -c 'exec console-script'", "library/core/steps.py"),
        ("wrapper", "bin/steps.sh"),
    ],
    ids=["module", "script on PATH", "nested command", "shell scripts"],
)
def test_a_program_is_measured_again_only_after_an_edit(command, edited_file, monkeypatch):
    executables = {
        "bin/console-script": f"#!{sys.executable}\nimport package.program\n",
        "bin/wrapper": "#!/bin/sh\nexec shell-program\n",
        "bin/shell-program": SHELL_PROGRAM,
    }
    write_file_tree(".", executables | {"library/package/program.py": PROGRAM})
    write_file_tree(".", dict.fromkeys(["library/core/steps.py", "bin/steps.sh"], "STEP_PX=0\n"))
    for path in executables:
        Path(path).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(Path("library").resolve()))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    for name in "ab":
        make_sequence(f"data/{name}", frame_count=4)

    def measure_runs():
        return run_trackers("data", f'trax:command="{command}"', options=Options(out="out")).record.runs

    first_runs = measure_runs()
    assert [run.measures["jaccard"] < 1 for run in first_runs] == [True, True]
    assert measure_runs() == first_runs
    Path(edited_file).write_text("STEP_PX=1\n")
    assert [run.measures["jaccard"] for run in measure_runs()] == [1, 1]


def test_a_child_interpreter_still_runs_its_own_sitecustomize(monkeypatch):
    tracker_source = (
        "import subprocess, sys\nclass Caller:\n    def init(self, frame, box): pass\n    def update(self, frame):\n"
        "        return [float(subprocess.check_output([sys.executable, '-c', 'print(SIZE)']))] * 4\n"
    )
    write_file_tree(".", {"caller.py": tracker_source, "site/sitecustomize.py": "import builtins\nbuiltins.SIZE = 7"})
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()))
    bundle = run_trackers(make_sequence("clip", frame_count=2), "caller.py:Caller")
    assert bundle.trace(bundle.record.runs[0]).output["w"][-1] == 7
