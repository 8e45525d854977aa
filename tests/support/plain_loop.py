"""A reference OpenCV loop that shares no code with the kit.

Usage: plain_loop.py TRACKER SEQUENCE_DIRECTORY FRAME_COUNT
"""

import glob
import re
import sys

import cv2

tracker_name, sequence_directory, frame_count = sys.argv[1:]
cv2.setNumThreads(1)
with open(f"{sequence_directory}/groundtruth_rect.txt") as file:
    x, y, w, h = map(int, re.findall(r"\d+", file.readline()))
params = cv2.TrackerKCF_Params()
params.detect_thresh = 0
tracker = {
    "boosting": cv2.legacy.TrackerBoosting_create,
    "mil": cv2.TrackerMIL_create,
    "medianflow": cv2.legacy.TrackerMedianFlow_create,
    "tld": cv2.legacy.TrackerTLD_create,
    "kcf": lambda: cv2.TrackerKCF_create(params),
}[tracker_name]()
first_path, *remaining_paths = sorted(glob.glob(f"{sequence_directory}/img/*"))[: int(frame_count)]
tracker.init(cv2.imread(first_path), (x - 1, y - 1, w, h))
for path in remaining_paths:
    is_found, box = tracker.update(cv2.imread(path))
    print(*(box if is_found and box[2] > 0 and box[3] > 0 else ["nan"] * 4))
