import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest

from kit.api import Options, load_bundle, run_trackers
from kit.backends.docker.backend import CONTAINER_LABEL, DockerBackend
from kit.backends.docker.container import HEADROOM_BYTES
from kit.backends.docker.engine import Engine
from kit.data.sequence import Dataset
from kit.runner.job import Job
from kit.suites.tracking.scoring import extract_trace_boxes
from tests.support.boards import write_file_tree
from tests.support.commands import (
    TRACKERS_PATH,
    build_kit_command,
    build_tracker_argument,
    collect_run_digests,
    read_csv_rows,
    run_kit,
    start_kit,
    wait_until,
)
from tests.support.data import MIB, SETTINGS, make_sequence


def list_containers(engine, output_directory):
    return engine.client.api.containers(
        all=True, filters={"label": f"{CONTAINER_LABEL}={Path(output_directory).resolve()}"}
    )


def test_missing_docker_gives_one_clear_error():
    environment = os.environ | {"DOCKER_HOST": f"unix://{Path.cwd()}/absent"}
    assert (
        "not installed or not running"
        in run_kit("run", "--docker", "amd64", expected_exit_code=2, env=environment).stderr
    )
    assert "Fix: Install it" in run_kit("doctor", "--docker", "amd64", expected_exit_code=1, env=environment).stdout


def test_a_docker_permission_error_names_the_docker_group():
    # Root bypasses file permissions unless it drops its capabilities.
    drop_capabilities_command = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []
    with socket.socket(socket.AF_UNIX) as forbidden_socket:
        forbidden_socket.bind("forbidden")
        os.chmod("forbidden", 0)
        environment = os.environ | {"DOCKER_HOST": f"unix://{Path.cwd()}/forbidden"}
        result = subprocess.run(
            [*drop_capabilities_command, *build_kit_command("run", "--docker", "amd64")],
            env=environment,
            capture_output=True,
        )
    assert result.returncode == 2
    assert result.stderr.startswith(b"Error: This user has no permission to use Docker. Run `sudo usermod -aG docker")


def test_the_container_gives_the_same_traces_and_statuses_as_the_local_backend(engine, demo_bundle):
    container_bundle = run_trackers(
        "demo", sequences=["occlusion", "scale"], options=Options(docker=engine.architecture)
    )
    assert collect_run_digests(container_bundle) == collect_run_digests(load_bundle(demo_bundle))
    assert container_bundle.record.image.memory_limit_bytes == 862 * MIB + HEADROOM_BYTES
    assert not container_bundle.record.machine.emulated
    assert not list_containers(engine, container_bundle.path)
    high_memory_bundle = run_trackers("demo", ["goturn"], options=Options(docker=engine.architecture, memory="2G"))
    assert high_memory_bundle.record.runs[0].status == "ok"


def test_the_other_architecture_is_emulated_and_marked_in_every_table(engine):
    other_architecture = "arm64" if engine.architecture == "amd64" else "amd64"
    stdout = run_kit("run", "-t", "kcf", "-s", "scale", "--docker", other_architecture, "--out", "out").stdout
    machine = load_bundle("out").record.machine
    assert (machine.architecture, machine.emulated) == (other_architecture, True)
    assert machine.emulated_cpu == ("cortex-a53" if other_architecture == "arm64" else None)
    assert all("Emulated: speed and memory" in text for text in (stdout, run_kit("show", "out", "--by", "run").stdout))
    assert read_csv_rows("out")[0]["emulated"] == "True"


@pytest.mark.parametrize("architecture", ["amd64", "arm64"])
def test_an_image_is_unprivileged_has_no_compiler_and_renders_the_pinned_demo(engine, architecture):
    script = "id -u; ls /usr/bin | grep -cE '^(cc|gcc|g\\+\\+|clang|cmake|pip3?)$'; python3 -m kit data verify demo"
    output = engine.client.containers.run(
        f"tracker-kit:stock-{architecture}", [script], entrypoint=["sh", "-c"], remove=True
    )
    assert output.decode().splitlines() == ["1000", "0", "demo (rendered): 5 sequences, 150 frames match the lock."]


def test_the_container_is_isolated_and_supports_special_characters_and_symlinks_in_paths(engine):
    make_sequence("external/clip")
    Path("mes données: 1,2").mkdir()
    Path("mes données: 1,2/été 1").symlink_to(Path("external/clip").resolve())
    options = Options(docker=engine.architecture, out="résultats finaux")
    bundle = run_trackers("mes données: 1,2", [build_tracker_argument("ReportsContainerLimits")], options=options)
    assert extract_trace_boxes(bundle.trace(bundle.record.runs[0]))[-1].tolist() == [os.getuid(), 0, 1, 1]
    assert {path.stat().st_uid for path in bundle.path.rglob("*")} == {os.getuid()}


def test_a_kernel_oom_kill_is_recorded_and_the_other_runs_finish(engine):
    shutil.copy(TRACKERS_PATH, make_sequence("clip"))
    arguments = ["run", "/data/clip", "-t", "/data/clip/trackers.py:ExhaustsMemory", "-t", "kcf", "--memory", "none"]
    engine.client.containers.run(
        f"tracker-kit:stock-{engine.architecture}",
        [*arguments, "--out", "/data/out"],
        volumes={str(Path.cwd()): {"bind": "/data"}},
        user=os.getuid(),
        mem_limit="300m",
        memswap_limit="300m",
        network_mode="none",
        remove=True,
    )
    killed_run, other_run = load_bundle("out").record.runs
    assert (killed_run.status, killed_run.exit_code, killed_run.failure.frame) == ("out_of_memory", -9, 4)
    assert "oom_kill" in killed_run.failure.evidence
    assert 150 * MIB < killed_run.peak_memory_bytes < 360 * MIB
    assert other_run.status == "ok"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_no_container_outlives_the_kit(engine, signal_number):
    arguments = (
        "run",
        make_sequence("clip"),
        "-t",
        "kcf",
        "-t",
        build_tracker_argument("Hangs"),
        "--docker",
        engine.architecture,
    )
    process = start_kit(*arguments, "--out", "out", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(lambda: list(Path("out/pending").glob("[!.]*.json")))
    host_config = engine.client.api.inspect_container(list_containers(engine, "out")[0]["Id"])["HostConfig"]
    assert host_config["Memory"] == host_config["MemorySwap"] > 0
    assert host_config["CpusetCpus"]
    process.send_signal(signal_number)
    assert process.wait() == (130 if signal_number == signal.SIGINT else -9)
    wait_until(lambda: not list_containers(engine, "out"), timeout_s=0 if signal_number == signal.SIGINT else 10)
    assert [run.key.method for run in load_bundle("out").record.runs] == ["kcf"]


def test_an_error_in_the_container_is_reported_once_with_the_host_path(engine):
    Path("custom").mkdir()
    Path("custom/broken.py").write_text("raise RuntimeError(__file__)")
    stderr = run_kit(
        "run", "-t", "custom/broken.py:Broken", "--docker", engine.architecture, expected_exit_code=2
    ).stderr
    assert str(Path("custom/broken.py").resolve()) in stderr
    assert "/host" not in stderr


def test_real_sequences_agree_across_architectures_and_shifted_boxes_do_not(engine, real_data):
    sequences = ["Football1", "Crossing", "Man"]
    for architecture in ("amd64", "arm64"):
        run_trackers(
            real_data / "otb", ["medianflow"], sequences, options=Options(docker=architecture, out=architecture)
        )
    assert "equivalent" in run_kit("diff", "amd64", "arm64").stdout
    assert (
        "the output of medianflow changed" in run_kit("diff", "amd64", "arm64", "--exact", expected_exit_code=1).stdout
    )

    run_kit("export", "arm64", "--layout", "pysot", "--out", "boxes")
    for path in Path("boxes").rglob("*.txt"):
        boxes = np.loadtxt(path, delimiter=",")
        boxes[1:, 0] += boxes[1:, 2] / 2
        np.savetxt(path, boxes, delimiter=",")
    run_kit("import", "boxes", "--dataset", real_data / "otb", "--out", "shifted")
    assert (
        "the output of medianflow changed"
        in run_kit("diff", "amd64", "shifted", "--subset", expected_exit_code=1).stdout
    )


def test_a_container_on_a_pi_gets_the_firmware_mailbox_device():
    board_root = write_file_tree(Path("pi").resolve(), {"dev/vcio": ""})
    engine = Engine(client=None, architecture="arm64", cpu_count=4, rootless=False)
    dataset = Dataset(name="none", root="/data", sequences=[], rendered=False, credit=None, pinning="none")
    job = Job(suite_factory="", dataset=dataset, resolved_methods=[], settings=SETTINGS, cpus=[0])
    options = DockerBackend(engine, "arm64", "stock", owner="", root=board_root).build_container_options(job)
    assert options["devices"] == [f"{board_root}/dev/vcio:/dev/vcio:r"]
    assert str((board_root / "dev/vcio").stat().st_gid) in options["group_add"]
