"""The backend that measures on this machine, without a container."""
