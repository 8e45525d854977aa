"""Describe the software that produced a result: the kit, Python, the packages and the OpenCV build."""

import platform
import re
from pathlib import Path

import kit
from kit.base.files import compute_digest
from kit.base.serialization import Digest, Record

PINNED_OPENCV_VERSION = "4.14.0"
ADDED_PACKAGES_DIRECTORY = "/opt/tracker-packages"  # Where --requirements installs packages in an image.
OPENCV_WHEEL = "opencv-contrib-python-headless"


class OpenCVBuild(Record, frozen=True, kw_only=True):
    version: str
    flavour: str  # stock, exact, or other for a build that is neither
    parallel_framework: str | None  # pthreads in both flavours
    compiler: str | None
    cpu_baseline: str | None  # The instruction sets that all the code assumes.
    cpu_dispatch: str | None  # The instruction sets that are used if the CPU has them.
    cpu_features: str  # The baseline and dispatched instruction sets. A trailing ? marks one that this CPU lacks.


class Software(Record, frozen=True, kw_only=True):
    kit_version: str
    kit_digest: Digest  # The digest of the kit's source files.
    python: str
    packages: dict[str, str]  # The version of each package that takes part in a measurement.
    opencv: OpenCVBuild


def compute_kit_digest() -> str:
    package = Path(kit.__file__).parent
    sources = sorted(package.rglob("*.py"))
    return compute_digest(
        b"".join(path.relative_to(package).as_posix().encode() + path.read_bytes() for path in sources)
    )


def find_installed_version(package: str) -> str | None:
    import importlib.metadata  # Deferred, because it is large and only `runner/probe.py`'s subprocess needs it.

    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def parse_opencv_build(version: str, build_information: str, cpu_features: str, is_wheel: bool) -> OpenCVBuild:
    """Describe an OpenCV build from `build_information`, the text of `cv2.getBuildInformation()`."""

    def find_field(label: str) -> str | None:
        match = re.search(rf"^ *{re.escape(label)}: *(\S.*)$", build_information, re.MULTILINE)
        return " ".join(match[1].split()) if match else None

    dispatch = find_field("Dispatched code generation")
    flavour = "other"
    if version == PINNED_OPENCV_VERSION and is_wheel:
        flavour = "stock"
    elif (
        version == PINNED_OPENCV_VERSION
        and "-ffp-contract=off" in (find_field("C++ flags (Release)") or "")
        and not dispatch
    ):
        flavour = "exact"
    compiler = find_field("C++ Compiler")
    return OpenCVBuild(
        version=version,
        flavour=flavour,
        parallel_framework=find_field("Parallel framework"),
        compiler=compiler and compiler.rpartition("/")[2],
        cpu_baseline=find_field("Baseline"),
        cpu_dispatch=dispatch,
        cpu_features=cpu_features,
    )


def describe_opencv_build() -> OpenCVBuild:
    """Describe the installed OpenCV. Do not call this in a supervisor: importing cv2 uses too much memory."""
    import cv2

    return parse_opencv_build(
        cv2.__version__,
        cv2.getBuildInformation(),
        cv2.getCPUFeaturesLine(),
        find_installed_version(OPENCV_WHEEL) is not None,
    )


def describe_software() -> Software:
    import importlib.metadata

    added_packages = sorted(
        distribution.name for distribution in importlib.metadata.distributions(path=[ADDED_PACKAGES_DIRECTORY])
    )
    versions = {
        package: find_installed_version(package) for package in (OPENCV_WHEEL, "numpy", "psutil", *added_packages)
    }
    return Software(
        kit_version=kit.__version__,
        kit_digest=compute_kit_digest(),
        python=platform.python_version(),
        packages={package: version for package, version in versions.items() if version},
        opencv=describe_opencv_build(),
    )


def list_opencv_problems(build: OpenCVBuild, missing_methods: list[str]) -> list[str]:
    """Return a description of each property of `build` that would invalidate a benchmark."""
    checks = {
        f"it is version {build.version}, not {PINNED_OPENCV_VERSION}": build.version != PINNED_OPENCV_VERSION,
        "it uses OpenMP": "openmp" in (build.parallel_framework or "").lower(),
        f"it lacks {', '.join(missing_methods)}": bool(missing_methods),
    }
    return [problem for problem, applies in checks.items() if applies]
