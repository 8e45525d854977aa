"""The backends, which execute runs: local, Docker, SSH and the virtual Pi. `registry` lists them."""
