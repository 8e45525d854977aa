"""Suite-independent analysis of bundles: summaries, tables, the diff, the recommendation and the report."""
