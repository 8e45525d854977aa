"""The directory that `kit.runner.file_audit` puts on PYTHONPATH for the programs that a user's method starts."""
