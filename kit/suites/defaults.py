"""Default arguments of the commands and the API. This module has no imports, so that `kit --help` stays fast."""

TRACKING_DATASET = "demo"
TRACKING_PROTOCOL = "ope"
FEATURES_DATASET = "testbed-small"
