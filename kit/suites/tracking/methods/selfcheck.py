"""Fails a Docker image's build if its OpenCV is unsuitable for the benchmark. Usage: selfcheck FLAVOUR"""

import sys

from kit.suites.tracking.methods.catalogue import TRACKERS
from kit.system.software import describe_opencv_build, list_opencv_problems


def list_missing_trackers() -> list[str]:
    # This import loads OpenCV. It is deferred so that `kit doctor` can report a failure to load.
    from kit.suites.tracking.methods.adapters import read_opencv_defaults

    missing_names = []
    for name, info in TRACKERS.items():
        try:
            if info.opencv_class:
                read_opencv_defaults(info)
        except AttributeError:
            missing_names.append(name)
    return missing_names


if __name__ == "__main__":
    build = describe_opencv_build()
    problems = list_opencv_problems(build, list_missing_trackers())
    if build.flavour != sys.argv[1]:
        problems.append(f"its flavour is {build.flavour}, expected {sys.argv[1]}")
    sys.exit(f"This OpenCV build is unsuitable: {'; '.join(problems)}." if problems else 0)
