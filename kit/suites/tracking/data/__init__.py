"""Tracking datasets: layout detection, the rendered demo, and the import of user videos and labels."""
