"""`kit diff`: compares a candidate bundle, B, with a baseline bundle, A."""
