"""An end-to-end test of the Pi guide on an emulated Debian board. `docs/raspberry-pi.md` describes its limits."""
