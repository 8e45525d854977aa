"""Turn a request into a bundle: planning, resuming, estimation, redaction and collecting results."""
