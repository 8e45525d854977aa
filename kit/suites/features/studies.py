"""Defines the paper's experiments as lists of methods, for `--study`."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import product

from msgspec.structs import replace

from kit.base.errors import InputError, build_unknown_name_error
from kit.data.sequence import Dataset
from kit.suites.features.methods.catalogue import (
    DEFAULT_DESCRIPTORS,
    DEFAULT_DETECTORS,
    DEFAULT_PAIRS,
    PATCH_COMPARISONS,
)

PAPER_DETECTORS = ("harris", "shi-tomasi", "fast", "dog", "fast-hessian")
PAPER_DESCRIPTORS = ("patch", "patch+", "sift", "surf")
THRESHOLD_SWEEPS = {
    "harris": ("quality", (0.0001, 0.001, 0.01, 0.1)),
    "shi-tomasi": ("quality", (0.01, 0.03, 0.1, 0.3)),
    "fast": ("threshold", (6, 12, 24, 48)),
    "dog": ("contrast", (0.01, 0.02, 0.04, 0.08)),
    "fast-hessian": ("threshold", (1, 4, 16, 64)),
}


@dataclass(frozen=True)
class Study:
    summary: str
    method_pairs: list[tuple[str, str]]  # detector and descriptor
    scales: tuple[float, ...] = (1.0,)
    motion: str | None = None  # selects the sequences with this motion label, if the dataset has any

    def filter_dataset(self, dataset: Dataset) -> Dataset:
        selected = [sequence for sequence in dataset.sequences if f"motion:{self.motion}" in sequence.attributes]
        return replace(dataset, sequences=selected or dataset.sequences)


STUDIES = {
    "sweeps": Study(
        "Each detector's threshold",
        [(f"{name}:{key}={value}", "none") for name, (key, values) in THRESHOLD_SWEEPS.items() for value in values],
    ),
    "3a": Study("Repeatability against time, at two sizes", list(product(PAPER_DETECTORS, ["none"])), (1.0, 0.5)),
    "3b": Study(
        "The patch's size and comparison",
        [
            ("truth", f"patch:compare={comparison},size={size}")
            for comparison, size in product(PATCH_COMPARISONS, (5, 9, 13, 17, 21))
        ],
    ),
    "3c": Study(
        "SIFT's windows and bins",
        [
            ("truth", f"sift:own=true,windows={windows},bins={bins}")
            for windows, bins in product((2, 3, 4), (2, 3, 4, 8))
        ],
    ),
    "3d": Study("Descriptors under in-plane rotation", list(product(["truth"], PAPER_DESCRIPTORS)), motion="rotation"),
    "tilt": Study(
        "Descriptors under out-of-plane rotation", list(product(["truth"], PAPER_DESCRIPTORS)), motion="tilt"
    ),
    "combinations": Study("Every detector with every descriptor", list(product(PAPER_DETECTORS, PAPER_DESCRIPTORS))),
}


def choose_study(name: str | None, detectors: Collection[str], descriptors: Collection[str]) -> Study:
    if name is None:
        all_pairs = product(detectors or DEFAULT_DETECTORS, descriptors or DEFAULT_DESCRIPTORS)
        return Study("As chosen", list(all_pairs if detectors or descriptors else DEFAULT_PAIRS))
    if detectors or descriptors:
        raise InputError("A study chooses its own methods. Drop --study, or --detector and --descriptor.")
    if name not in STUDIES:
        raise build_unknown_name_error("study", name, STUDIES)
    return STUDIES[name]
