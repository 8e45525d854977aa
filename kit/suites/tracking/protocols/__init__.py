"""The protocols, which define how a tracker is started, fed and scored. `registry.py` lists them."""
