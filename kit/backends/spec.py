"""The base class of a backend's specification. It imports little, because `kit --help` loads it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

if TYPE_CHECKING:
    from kit.backends.interface import Backend
    from kit.backends.system_checks import CheckResult
    from kit.bundle.records import Bundle

Architecture = Literal["amd64", "arm64"]
Flavour = Literal["stock", "exact"]
MessageHandler = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class BackendSpec:
    """The options that select a backend. Each backend subclasses this, and is listed in `registry.py`.

    A subclass imports its backend inside its methods. The Docker SDK uses much memory, and on a Pi any memory that
    the kit uses is unavailable to the runs.
    """

    on: tuple[str, ...] = ()
    docker: Architecture | None = None
    flavour: Flavour = "stock"
    requirements: str | Path | None = None
    max_thread_count: int = 1
    uses_host_opencv: ClassVar[bool] = False

    def is_selected(self) -> bool:
        raise NotImplementedError

    def validate(self) -> None:
        """Raise `InputError` for options that this backend cannot honour. Nothing has been started yet."""

    def open_backend(self, owner: str, log_message: MessageHandler) -> AbstractContextManager["Backend"]:
        """Connect to the backend.

        `owner` is the absolute path of `--out`, or else of the working directory. It is the same when a command is
        repeated, so a backend uses it to recognise the containers of an earlier invocation.
        """
        raise NotImplementedError

    def run_checks(self, log_message: MessageHandler) -> Iterator["CheckResult"]:
        """Yield the results that `kit doctor` prints."""
        yield from ()

    def group_by_model(self) -> dict[str, tuple[str, ...]]:
        """Group the boards in `on` by hardware model, because each model needs its own bundle.

        A backend that has no real boards returns an empty dictionary.
        """
        return {}

    @staticmethod
    def format_arguments(bundle: "Bundle") -> list[str] | None:
        """Return the arguments that select this backend again, or None if it did not measure `bundle`."""
        return None


def format_image_arguments(bundle: "Bundle") -> list[str]:
    """Return the arguments that select the image in which `bundle` was measured."""
    requirements = ["--requirements", "FILE"] if bundle.image and bundle.image.has_requirements else []
    return ["--flavour", bundle.software.opencv.flavour, *requirements] if bundle.software else []
