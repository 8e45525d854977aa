import inspect
import os
import platform
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from kit.backends.docker.engine import connect, find_image
from kit.backends.virtual_pi import host_tools
from kit.base.errors import KitError
from tests.support.commands import run_kit

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("KIT_TEST_EXAMPLES", 60)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Report a skip as a failure if KIT_TEST_NO_SKIPS is set, unless the test requires another architecture."""
    report = yield
    is_unsupported_architecture = item.get_closest_marker("amd64_only") and platform.machine() != "x86_64"
    if report.skipped and not is_unsupported_architecture and os.environ.get("KIT_TEST_NO_SKIPS"):
        report.outcome = "failed"
    return report


def pytest_collection_modifyitems(items):
    """Mark the tests that use Docker, so that they can run in parallel with the others."""
    for item in items:
        is_requested_by_parameter = "request" in item.fixturenames and "engine" in inspect.getsource(item.function)
        if "engine" in item.fixturenames or is_requested_by_parameter:
            item.add_marker(pytest.mark.docker)


@pytest.fixture(scope="session", autouse=True)
def shared_home(tmp_path_factory):
    os.environ["KIT_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ.pop("KIT_LOCK", None)


@pytest.fixture
def isolated_home(tmp_path, monkeypatch):
    monkeypatch.setenv("KIT_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


REAL_DATA = Path(os.environ["KIT_TEST_DATA"]).resolve() if os.environ.get("KIT_TEST_DATA") else None


@pytest.fixture(scope="session")
def real_data():
    return REAL_DATA or pytest.skip("needs real data: set KIT_TEST_DATA")


@pytest.fixture(scope="session")
def engine():
    try:
        with connect() as connected_engine:
            for architecture in ("amd64", "arm64"):
                find_image(connected_engine, architecture, "stock")
            yield connected_engine
    except KitError as error:
        pytest.skip(f"needs Docker and `make images`: {error}")


@pytest.fixture(scope="session")
def demo_bundle(tmp_path_factory, shared_home):
    """Run the default trackers on two demo sequences, and return the bundle path. Copy it before modifying it."""
    bundle_path = tmp_path_factory.mktemp("bundles") / "demo"
    run_kit("run", "-s", "occlusion", "-s", "scale", "--out", bundle_path)
    return bundle_path


@pytest.fixture(scope="session")
def virtual_pi(engine):
    if missing_programs := [name for name in host_tools.APT_PACKAGES if not host_tools.locate_program(name)]:
        pytest.skip(f"needs {' and '.join(missing_programs)}")
    return ("--on", "virtual-pi")


@pytest.fixture(scope="session")
def models(real_data, shared_home):
    """Fetch each network's files into the data directory, and return their source directories by model name."""
    directory_names = {"nano3": "nanotrackv3", "lightfc": "lightfc", "vit": "vit"}
    for name, directory_name in directory_names.items():
        run_kit("data", "fetch", name, "--from", real_data / "models" / directory_name)
    return {name: real_data / "models" / directory_name for name, directory_name in directory_names.items()}
