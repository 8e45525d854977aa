"""Resolves, describes and creates trackers."""
