"""The tracking suite, which benchmarks trackers that follow one target's box through a video."""
