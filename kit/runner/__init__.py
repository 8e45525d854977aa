"""Run the tasks of any suite, each in a fresh worker process."""
