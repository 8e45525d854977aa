"""Renders `testbed`, a synthetic dataset of videos in which a camera films a planar target."""
