"""Computes ground truth for a user's video of a planar target, for `kit data annotate`."""
