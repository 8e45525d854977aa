"""The command line and `kit.api` accept the same options, and parse them before any work starts."""

import dataclasses
import inspect
import json
import os
from contextlib import contextmanager
from pathlib import Path

import pytest
import typer

from kit import api
from kit.analysis.reproduce_command import build_reproduce_command
from kit.backends import registry
from kit.backends.local.backend import LocalBackend
from kit.backends.spec import BackendSpec
from kit.cli.main import app
from kit.orchestration.options import declare_option, format_flag
from kit.suites.registry import get_bundle_suite
from tests.support.boards import write_file_tree
from tests.support.commands import run_kit
from tests.support.data import make_bundle, make_sequence

# This maps every keyword that is not a flag to a valid value. A new option fails the tests until it is listed here.
EXAMPLE_VALUES = {
    "scoring": "otb",
    "trackers": ["kcf"],
    "metric": "auc",
    "max_slowdown": 1,
    "max_memory_growth": 1,
    "min_fps": 30,
    "capture_ms": 1,
    "min_spare": 0.1,
    "max_p99": 50,
    "max_memory": "1G",
    "min_accuracy": 0.1,
    "max_instructions": None,
    "out": "site",
    "title": "T",
    "notes": "N",
    "sequences": ["s00"],
    "dataset": None,
    "study": None,
    "repeat_px": 3.0,
    "success_px": 4.0,
    "ransac_px": 2.0,
    "random_pairs": 1,
}


def list_options(command_name):
    """Return a command's options by keyword: the flag's name, in the plural if it is repeatable."""
    parameters = typer.main.get_command(app).commands[command_name].params
    options = [parameter for parameter in parameters if parameter.opts[0].startswith("--")]
    return {
        option.opts[0][2:].replace("-", "_") + "s" * option.multiple: option
        for option in options
        if option.opts[0] != "--format"  # The API returns data.
    }


def get_example_keywords(command_name):
    options = list_options(command_name)
    return {name: name != "exact" if option.is_flag else EXAMPLE_VALUES[name] for name, option in options.items()}


@pytest.fixture
def bundle():
    return make_bundle("bundle", {"kcf": [0.5] * 3, "mil": [0.7] * 3}).path


def test_recommend_takes_every_option(bundle):
    assert api.recommend(bundle, **get_example_keywords("recommend")).choice == "kcf"
    assert api.recommend(bundle, max_p99=5).choice is None
    assert [result.choice for result in api.recommend([bundle])] == ["mil"]


def test_report_takes_every_option(bundle):
    assert "Choose kcf" in api.report(bundle, **get_example_keywords("report")).read_text()


def test_diff_takes_every_option_and_returns_what_the_command_prints(bundle):
    assert api.diff(bundle, bundle, **get_example_keywords("diff"))["passed"]
    make_bundle("slower", {"kcf": [0.5] * 3, "mil": [0.7] * 3}, fps={"kcf": 50})
    stdout = run_kit("diff", bundle, "slower", "--max-slowdown", 10, "--format", "json", expected_exit_code=1).stdout
    assert json.loads(json.dumps(api.diff(bundle, "slower", max_slowdown=10))) == json.loads(stdout)


@pytest.mark.parametrize(("command_name", "function"), [("run", api.run_trackers), ("features", api.run_features)])
def test_a_benchmark_takes_every_option(command_name, function):
    option_flags = set(map(format_flag, dataclasses.fields(api.Options)))
    keywords = {name for name, option in list_options(command_name).items() if option.opts[0] not in option_flags}
    thresholds = {name: EXAMPLE_VALUES[name] for name in keywords - set(inspect.signature(function).parameters)}
    if thresholds:
        bundle = function("testbed-small", "fast", "patch", sequences="bricks-rotation", **thresholds)
        assert thresholds.items() <= bundle.record.settings.options.items()
    else:
        bundle = function(make_sequence("clip", frame_count=2), "mosse", report=True)
        assert Path(f"{bundle.path}-report/index.html").is_file()


@pytest.mark.parametrize(
    ("flag", "value"), [("--memory", "lots"), ("--time-limit", "soon"), ("--shard", "3/2"), ("--timeout", "2000000000")]
)
def test_invalid_option_is_rejected_with_its_value_before_ssh_login(flag, value):
    write_file_tree("bin", {"ssh": "#!/bin/sh\ntouch logged-in\n"})
    Path("bin/ssh").chmod(0o755)
    environment = os.environ | {"PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}"}
    result = run_kit("run", "--on", "a@one", "--on", "a@two", flag, value, expected_exit_code=2, env=environment)
    assert value in result.stderr
    assert not Path("logged-in").exists()


class ToySpec(BackendSpec):
    def is_selected(self):
        return self.on == ("toy",)

    @contextmanager
    def open_backend(self, owner, log_message):
        backend = LocalBackend()
        backend.name = "toy"
        yield backend


def test_new_backend_requires_only_spec_and_registry_entry(monkeypatch):
    monkeypatch.setattr(registry, "BACKEND_SPECS", (f"{__name__}:ToySpec", *registry.BACKEND_SPECS))
    bundle = api.run_trackers(make_sequence("clip", frame_count=2), "mosse", options=api.Options(on=["toy"]))
    assert (bundle.path.name.startswith("clip-toy-"), bundle.record.runs[0].status) == (True, "ok")


def test_worker_option_is_passed_to_worker_bundle_and_reproduce_command(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class ExtendedOptions(api.Options):
        box_size: int = declare_option(1, "The size of every box.", "PX", for_worker=True)

    Path("reader.py").write_text(
        "import gc\nfrom kit.runner.ipc import Recorder\nclass Reader:\n    def init(self, frame, box): pass\n"
        "    def update(self, frame):\n"
        "        recorder = next(item for item in gc.get_objects() if type(item) is Recorder)\n"
        "        return [recorder.options['box_size']] * 4\n"
    )
    bundle = api.run_trackers(
        make_sequence("clip", frame_count=2), "reader.py:Reader", options=ExtendedOptions(box_size=7)
    )
    assert bundle.trace(bundle.record.runs[0]).output["w"][-1] == bundle.record.settings.options["box_size"] == 7
    monkeypatch.setattr("kit.analysis.reproduce_command.Options", ExtendedOptions)
    assert "--box-size 7" in build_reproduce_command(bundle.record, get_bundle_suite(bundle.record))
