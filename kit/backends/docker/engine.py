"""Connect to a Docker engine, and find the kit's image in it."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from docker.context import ContextAPI
from docker.errors import DockerException, ImageNotFound
from docker.transport.unixconn import UnixHTTPAdapter

import docker
from kit.base.errors import InputError
from kit.system.machine import to_docker_architecture
from kit.system.software import compute_kit_digest

REPOSITORY = "tracker-kit"
API_TIMEOUT_S = 900  # Loading an image onto an SD card can take many minutes.
BASE_LABEL = "tracker-kit.layered-on"  # On an image built for --requirements, the ID of its base image.
SOURCE_LABEL = "tracker-kit.source-digest"


class EngineError(InputError):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}. {fix}")
        self.cause = cause
        self.fix = fix


@dataclass(frozen=True, kw_only=True)
class Engine:
    client: Any
    architecture: str
    cpu_count: int
    rootless: bool
    make_disconnection_error: Callable[[], EngineError] | None = None  # set for a remote engine

    def close_idle_connections(self) -> None:
        """Empty the connection pool. Open streams continue, and the next request connects again."""
        self.client.api.close()

    @contextmanager
    def create_temporary_container(self, image_id: str, **options: Any) -> Iterator[Any]:
        container = self.client.containers.create(image_id, **options)
        try:
            yield container
        finally:
            container.remove(force=True)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            if self.make_disconnection_error and not isinstance(error, DockerException):
                raise self.make_disconnection_error() from None
            cause = getattr(error, "explanation", None) or error
            raise EngineError(f"Docker failed: {cause}", "Run `kit doctor`; finished runs are kept.") from None


class _SinglePoolAdapter(UnixHTTPAdapter):
    """Uses one connection pool for all URLs. The SDK's adapter keeps a pool, and an open connection, for each URL."""

    def get_connection(self, url: str | bytes, proxies: Any = None) -> Any:
        return super().get_connection("http+docker://localhost", proxies)


def _create_client(address: str) -> Any:
    client = docker.DockerClient(address, timeout=API_TIMEOUT_S)
    client.api.close()  # Close the connection that the constructor opened to query the API version.
    adapter = _SinglePoolAdapter(address.removeprefix("unix://"), API_TIMEOUT_S, max_pool_size=1)
    client.api.mount("http+docker://", adapter)
    return client


def _get_remote_endpoint_error() -> EngineError | None:
    """Return an error that names the setting, if DOCKER_HOST or the current context selects a remote engine."""
    if endpoint := os.environ.get("DOCKER_HOST"):
        setting = "DOCKER_HOST"
        fix = "Unset DOCKER_HOST"
    else:
        context = ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT") or None)
        if context is None or not (endpoint := context.Host):
            return None
        setting = f"The Docker context '{context.name}'"
        fix = "Unset DOCKER_CONTEXT" if os.environ.get("DOCKER_CONTEXT") else "Run `docker context use default`"
    url = urlsplit(endpoint if "://" in endpoint else f"tcp://{endpoint}")
    is_loopback = url.scheme != "ssh" and url.hostname in (None, "localhost", "127.0.0.1", "::1")
    if is_loopback or url.scheme.endswith(("unix", "npipe")):
        return None
    return EngineError(
        f"{setting} names another machine ({endpoint}), but this command needs the engine on this one",
        f"{fix}. To measure on another machine, use --on USER@HOST.",
    )


def _make_unreachable_error(error: Exception) -> EngineError:
    # The SDK passes the system's error on only as text.
    if "Permission denied" in str(error) or "PermissionError" in str(error):
        return EngineError(
            "This user has no permission to use Docker", "Run `sudo usermod -aG docker $USER`, then log in again."
        )
    return EngineError(
        "Docker is not installed or not running",
        "Install it (`sudo apt install docker.io`) or start it (`sudo systemctl start docker`). "
        "If it listens on another socket, set DOCKER_HOST or run `docker context use NAME`.",
    )


@contextmanager
def connect(
    address: str | None = None,
    make_disconnection_error: Callable[[], EngineError] | None = None,
    requires_local: bool = False,
) -> Iterator[Engine]:
    """Connect to the Unix socket `address`, or to the engine that DOCKER_HOST or the current context names.

    Pass `requires_local` if containers must mount this machine's files.
    """
    remote_error = None if address else _get_remote_endpoint_error()
    if remote_error and requires_local:
        raise remote_error
    try:
        client = _create_client(address) if address else docker.from_env(timeout=API_TIMEOUT_S)
        info = client.info()
    except (DockerException, requests.RequestException) as error:
        raise (
            make_disconnection_error() if make_disconnection_error else remote_error or _make_unreachable_error(error)
        ) from None
    engine = Engine(
        client=client,
        architecture=to_docker_architecture(info["Architecture"]),
        cpu_count=info["NCPU"],
        rootless=any("rootless" in option for option in info.get("SecurityOptions") or []),
        make_disconnection_error=make_disconnection_error,
    )
    with closing(client), engine.translate_errors():
        yield engine


def format_image_tag(architecture: str, flavour: str) -> str:
    return f"{REPOSITORY}:{flavour}-{architecture}"


def find_image(engine: Engine, architecture: str, flavour: str) -> str:
    """Return the ID of the image for `architecture` and `flavour`. A missing image is never pulled.

    The image must contain the same source code as this process, or a bundle would record the wrong kit version.
    """
    tag = format_image_tag(architecture, flavour)
    fix = f"In the checkout, run `make image ARCH={architecture} FLAVOUR={flavour}`."
    try:
        image = engine.client.images.get(tag)
    except ImageNotFound:
        raise InputError(f"There is no image {tag}. {fix}") from None
    if image.labels.get(SOURCE_LABEL) != compute_kit_digest():
        raise InputError(f"The image {tag} contains another version of the kit. {fix}")
    return str(image.id)
