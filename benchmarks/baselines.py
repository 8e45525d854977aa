"""Baselines that the kit is compared with. Each runs in a separate process, and reads a JSON plan from stdin.

Usage: python -m benchmarks.baselines plain|got10k|features
"""

import ctypes
import json
import sys
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

opencv: Any = cv2


def _create_kcf() -> Any:
    params = opencv.TrackerKCF_Params()
    params.detect_thresh = 0
    return opencv.TrackerKCF_create(params)


TRACKER_FACTORIES: dict[str, Callable[[], Any]] = {
    "boosting": opencv.legacy.TrackerBoosting_create,
    "mil": opencv.TrackerMIL_create,
    "medianflow": opencv.legacy.TrackerMedianFlow_create,
    "tld": opencv.legacy.TrackerTLD_create,
    "kcf": _create_kcf,
}


def run_plain_loop(plan: dict[str, Any]) -> None:
    """Only decode frames and update the trackers. The seeds match the kit's, so that both do the same work."""
    for name in plan["trackers"]:
        for frames, box in plan["sequences"]:
            _seed_random_generators()
            tracker = TRACKER_FACTORIES[name]()
            tracker.init(cv2.imread(frames[0]), tuple(map(int, box)))
            for path in frames[1:]:
                tracker.update(cv2.imread(path))


def _seed_random_generators() -> None:
    ctypes.CDLL(None).srand(1)
    cv2.setRNGSeed(0)


def run_got10k_loop(plan: dict[str, Any]) -> None:
    """Run got10k's `Tracker.track` loop, which its experiments call for each sequence."""
    from got10k.trackers import Tracker

    class Adapter(Tracker):  # type: ignore[misc]
        def init(self, image: Any, box: Any) -> None:
            _seed_random_generators()
            self.inner = TRACKER_FACTORIES[self.name]()
            self.inner.init(cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR), tuple(map(int, box)))

        def update(self, image: Any) -> Any:
            return self.inner.update(cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR))[1]

    for name in plan["trackers"]:
        for frames, box in plan["sequences"]:
            Adapter(name).track(frames, box)


def run_feature_baseline(plan: dict[str, Any]) -> None:
    """Match each pair with DoG and SIFT, extracting both frames' features again for every pair."""
    sift = opencv.SIFT_create(500, 3, 0.02, 10, 1.6, enable_precise_upscale=True)
    matcher = cv2.BFMatcher()
    for pair in plan["pairs"]:
        (first_points, first_vectors), (second_points, second_vectors) = (
            sift.detectAndCompute(cv2.imread(path, 0), None) for path in pair
        )
        matches = sorted(matcher.match(first_vectors, second_vectors), key=lambda match: match.distance)
        source = [first_points[match.queryIdx].pt for match in matches]
        target = [second_points[match.trainIdx].pt for match in matches]
        cv2.findHomography(np.array(source), np.array(target), cv2.USAC_PROSAC, 3)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    {"plain": run_plain_loop, "got10k": run_got10k_loop, "features": run_feature_baseline}[sys.argv[1]](
        json.load(sys.stdin)
    )
