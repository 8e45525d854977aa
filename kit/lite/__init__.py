"""`lite`, a correlation-filter tracker for small boards. It depends only on NumPy and OpenCV."""

from kit.lite.tracker import Lite

__all__ = ["Lite"]
