"""Trackers that run published Siamese networks. They depend only on NumPy, OpenCV, onnxruntime and `kit.lite`."""

from kit.networks.lightfc import LightFC
from kit.networks.nano3 import Nano3

__all__ = ["LightFC", "Nano3"]
