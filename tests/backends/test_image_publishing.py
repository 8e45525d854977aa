"""Tests of `make ship` and `make publish-images` against local test servers."""

import json
import urllib.request
from pathlib import Path

import kit
from tests.support.commands import REPOSITORY_ROOT, wait_until
from tests.support.servers import (
    capture_stdout,
    find_free_port,
    is_listening,
    require_root_and_programs,
    run_server,
    start_empty_engine,
    start_ssh_server,
)


def test_ship_transfers_an_image_that_runs(engine):
    with (
        start_empty_engine(engine.client.info()["Driver"]) as docker_host,
        start_ssh_server(Path.cwd(), docker_host) as options,
    ):
        flags = " ".join(f"-o {name}={value}" for name, value in options.items())
        stdout = capture_stdout("make", "-C", REPOSITORY_ROOT, "ship", "PI=root@127.0.0.1", f"SSH_FLAGS={flags}")
        assert "tracker-kit:stock-arm64 is on root@127.0.0.1" in stdout
        docker_run_command = (
            "docker",
            "--host",
            docker_host,
            "run",
            "--rm",
            "--network=none",
            "tracker-kit:stock-arm64",
        )
        assert "1/1" in capture_stdout(*docker_run_command, "run", "-t", "mosse", "-s", "scale")


def test_publish_images_creates_one_tag_for_both_architectures(engine):
    require_root_and_programs("docker-registry")
    port = find_free_port()
    Path("registry.yml").write_text(
        json.dumps(
            {
                "version": "0.1",
                "storage": {"filesystem": {"rootdirectory": str(Path("store").resolve())}},
                "http": {"addr": f"127.0.0.1:{port}"},
            }
        )
    )
    with run_server("docker-registry", "serve", "registry.yml"):
        wait_until(lambda: is_listening(port))
        capture_stdout("make", "-C", REPOSITORY_ROOT, "publish-images", f"REGISTRY=127.0.0.1:{port}")
        tag = f"{kit.__version__}-stock"
        headers = {"Accept": "application/vnd.docker.distribution.manifest.list.v2+json"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}/v2/tracker-kit/manifests/{tag}", headers=headers)
        with urllib.request.urlopen(request) as response:
            manifests = json.load(response)["manifests"]
        assert sorted(manifest["platform"]["architecture"] for manifest in manifests) == ["amd64", "arm64"]
        image_reference = f"127.0.0.1:{port}/tracker-kit:{tag}"
        try:
            assert "1/1" in capture_stdout(
                "docker", "run", "--rm", "--network=none", image_reference, "run", "-t", "mosse", "-s", "scale"
            )
        finally:
            capture_stdout("docker", "image", "rm", image_reference)
