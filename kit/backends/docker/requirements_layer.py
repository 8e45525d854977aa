"""`--requirements`: add a tracker's packages to an image as a layer, without executing any program in the image."""

import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

from docker.errors import ImageNotFound

from kit.backends.docker.engine import BASE_LABEL, REPOSITORY, Engine, find_image, format_image_tag
from kit.backends.spec import BackendSpec, MessageHandler
from kit.base.errors import InputError
from kit.base.files import compute_digest, read_text
from kit.base.text import extract_last_line
from kit.system.software import ADDED_PACKAGES_DIRECTORY

IMAGE_PYTHON_VERSION = "3.11"
# These are omitted from the layer. The base image's NumPy and OpenCV come first on PYTHONPATH and would shadow them,
# so that every method is measured with the same OpenCV.
_SHADOWED_PATTERNS = ("cv2", "numpy", "numpy.libs", "numpy-*", "opencv_*", "bin")


def compute_variant_name(flavour: str, requirements: str | Path | None) -> str:
    """Return the variant name for the image's tag: `flavour`, plus a digest of the file `requirements` if given."""
    if requirements is None:
        return flavour
    return f"{flavour}-with-{compute_digest(' '.join(read_text(Path(requirements)).split()).encode())[:8]}"


def prepare_image(engine: Engine, architecture: str, spec: BackendSpec, log_message: MessageHandler) -> str:
    """Add the packages of `spec.requirements` to the image, unless that has been done. Return the variant's name."""
    variant = compute_variant_name(spec.flavour, spec.requirements)
    if spec.requirements is None:
        return variant
    base_id = find_image(engine, architecture, spec.flavour)
    tag = format_image_tag(architecture, variant)
    with suppress(ImageNotFound):
        if engine.client.images.get(tag).labels.get(BASE_LABEL) == base_id:
            return variant
    log_message(f"Adding the packages of {spec.requirements} to the {architecture} image.")
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as layer:
        _install_requirements(Path(spec.requirements), architecture, Path(directory))
        shadowed = {path for pattern in _SHADOWED_PATTERNS for path in Path(directory).glob(pattern)}
        with tarfile.open(fileobj=layer, mode="w") as archive:
            for path in sorted(set(Path(directory).iterdir()) - shadowed):
                archive.add(path, f"{ADDED_PACKAGES_DIRECTORY.lstrip('/')}/{path.name}", filter=_make_world_readable)
        layer.seek(0)
        with engine.create_temporary_container(base_id) as container:
            container.put_archive("/", layer)
            python_path = next(entry for entry in container.attrs["Config"]["Env"] if entry.startswith("PYTHONPATH="))
            changes = [f"ENV {python_path}:{ADDED_PACKAGES_DIRECTORY}", f"LABEL {BASE_LABEL}={base_id}"]
            container.commit(REPOSITORY, tag.partition(":")[2], changes=changes)
    return variant


def _make_world_readable(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mode |= 0o555 if member.isdir() else 0o444
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def _install_requirements(requirements: Path, architecture: str, directory: Path) -> None:
    machine = {"amd64": "x86_64", "arm64": "aarch64"}[architecture]
    # Every glibc version from manylinux2014's to Debian 12's.
    manylinux_versions = ["2014", *(f"_2_{minor}" for minor in range(17, 37))]
    command = [
        *(sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:", "--no-warn-conflicts"),
        *(f"--platform=manylinux{version}_{machine}" for version in manylinux_versions),
        *(f"--python-version={IMAGE_PYTHON_VERSION}", f"--target={directory}", f"--requirement={requirements}"),
    ]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if result.returncode:
        raise InputError(
            f"{requirements} could not be installed for {architecture}: "
            f"{extract_last_line(result.stderr).rstrip('.')}. Each package needs a wheel for Python "
            f"{IMAGE_PYTHON_VERSION} on {architecture}; `pip wheel` builds one from your own package."
        )
