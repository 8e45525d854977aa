"""Benchmarks of the kit itself, reported as ratios within one invocation. `make perf` runs them."""
