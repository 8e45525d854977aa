"""Readers for the boxes that labelling tools export. `formats.py` selects the reader."""
