"""The features suite: detectors and descriptors on planar scenes."""
