"""The bundle format: its records, and how they are read, written, merged and packed."""
