"""The virtual Pi backend: a Cortex-A53 under QEMU, whose clock counts instructions."""
