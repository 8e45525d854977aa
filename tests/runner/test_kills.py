"""Resuming after a SIGKILL at seeded random times. KIT_TEST_KILLS sets the kill count for each configuration."""

import os
import random
import shutil
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from kit.api import load_bundle
from kit.backends.docker.backend import CONTAINER_LABEL
from tests.support.commands import collect_run_digests, run_kit, start_kit, wait_until
from tests.support.data import make_sequence

KILL_COUNT = int(os.environ.get("KIT_TEST_KILLS", 2))


def list_test_workers():
    workers = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if "kit.runner.forkserver" in process.cmdline() and process.cwd() == os.getcwd():
                workers.append(process)
    return workers


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("in_docker", [False, True])
def test_resuming_after_sigkill_gives_the_traces_of_an_uninterrupted_benchmark(request, in_docker, jobs):
    if jobs > len(psutil.Process().cpu_affinity()):
        pytest.skip("needs two cores")
    engine = request.getfixturevalue("engine") if in_docker else None
    for index in range(2):
        make_sequence(f"data/clip{index}", frame_count=5, seed=index)
    backend_arguments = ("--docker", engine.architecture) if engine else ()
    arguments = ("run", "data", "-t", "mil", "-t", "kcf", "--jobs", jobs, *backend_arguments, "--out", "out")

    def list_containers(**filters):
        label = f"{CONTAINER_LABEL}={Path('out').resolve()}"
        return engine and engine.client.api.containers(filters={"label": label}, **filters)

    start_time = time.monotonic()
    run_kit(*arguments)
    duration_s = time.monotonic() - start_time
    expected_digests = collect_run_digests(load_bundle("out"))
    random_generator = random.Random(f"{in_docker} {jobs}")
    for _ in range(KILL_COUNT):
        shutil.rmtree("out")
        with open("progress", "w") as progress_file:
            process = start_kit(*arguments, stderr=progress_file)
        time.sleep(random_generator.uniform(0.05, 1) * duration_s)
        process.kill()
        process.wait()
        wait_until(lambda: not (list_test_workers() or list_containers()), timeout_s=10)

        stored_runs = load_bundle("out").record.runs if Path("out/bundle.json").exists() else []
        assert len(stored_runs) >= Path("progress").read_text().count(": ok")
        run_kit(*arguments)
        resumed_bundle = load_bundle("out")
        assert collect_run_digests(resumed_bundle) == expected_digests
        assert all(run in resumed_bundle.record.runs for run in stored_runs)
        assert not list_containers(all=True)
