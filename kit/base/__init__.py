"""Shared utilities: errors, files, serialization, units and limits."""
