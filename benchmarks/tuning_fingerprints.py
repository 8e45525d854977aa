"""Write the fingerprints of the tuning sequences. The argument is the directory that KIT_TEST_DATA names."""

import json
import sys
from pathlib import Path

import numpy as np

from kit.base.array_types import FloatArray
from kit.suites.registry import open_verified_dataset
from kit.suites.tracking.methods.tuning_sequences import FINGERPRINTS_FILE, compute_fingerprint

# Half of otb/ and the three other datasets set lite's constants. The other half prompted changes to its design.
TUNING_DATASETS = ("otb", "vot", "uav123_10fps", "lasot")


def load_tuning_truth(data_directory: Path) -> dict[str, FloatArray]:
    truth: dict[str, FloatArray] = {
        path.parent.name: np.loadtxt(path, delimiter=",", skiprows=1)
        for path in sorted(data_directory.glob("tuning/fit/*/boxes.csv"))
    }
    for dataset in TUNING_DATASETS:
        for sequence in open_verified_dataset(data_directory / dataset, "tracking", with_frames=False).sequences:
            truth[f"{dataset}-{sequence.name}"] = sequence.truth
    return truth


if __name__ == "__main__":
    fingerprints = {name: compute_fingerprint(truth) for name, truth in load_tuning_truth(Path(sys.argv[1])).items()}
    FINGERPRINTS_FILE.write_text(json.dumps(fingerprints, indent=1) + "\n")
