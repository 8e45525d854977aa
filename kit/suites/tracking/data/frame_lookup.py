"""Locate the frames that a bundle was measured on. A bundle stores their digests, but not the frames or their path."""

from kit.base.errors import CheckError, InputError, KitError
from kit.bundle.reader import OpenBundle
from kit.data import lockfile
from kit.data.sequence import DataSequence
from kit.data.verify import open_dataset
from kit.suites.tracking.data.layout_detection import LAYOUTS


def load_measured_sequence(bundle: OpenBundle, name: str, dataset_name: str | None) -> DataSequence:
    """Load the sequence `name` from `dataset_name`, by default the dataset of `bundle`, and verify its digests."""
    if dataset_name is None and bundle.record.data.name not in lockfile.load_effective_lock().datasets:
        raise InputError(
            f"{bundle.path} was measured on the directory '{bundle.record.data.name}'. Give its path with --dataset."
        )
    dataset = open_dataset(dataset_name or bundle.record.data.name, [LAYOUTS], bundle.record.suite, [name])
    loaded, recorded = dataset.sequences[0], bundle.sequences[name]
    if loaded.truth_digest != recorded.truth_digest or recorded.frames_digest not in (None, loaded.frames_digest):
        raise CheckError(
            f"{name} in {dataset.root} is not what {bundle.path} was measured on: the digests differ. "
            "Give the original data with --dataset."
        )
    return loaded


def find_measured_sequence(bundle: OpenBundle, name: str, dataset_name: str | None) -> DataSequence | None:
    """Load the sequence `name`. On failure, raise the error if the user gave `dataset_name`, or else return None."""
    try:
        return load_measured_sequence(bundle, name, dataset_name)
    except KitError:
        if dataset_name:
            raise
        return None
