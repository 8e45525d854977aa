"""The detectors, the descriptors, and matching."""
