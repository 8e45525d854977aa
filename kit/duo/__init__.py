"""`duo` runs `lite` on every frame, and corrects it with a Siamese network within an instruction budget."""

from kit.duo.tracker import Duo

__all__ = ["Duo"]
