"""Discovery, pinning, download and verification of the datasets and models of every suite."""
