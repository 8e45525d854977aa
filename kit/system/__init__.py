"""Read what the kernel reports about the machine. Readers take a `root` directory, so tests can supply a Pi's files."""
