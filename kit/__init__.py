"""Reproducible benchmarks of visual trackers and features. The public Python API is `kit.api`."""

__version__ = "0.5.0"
