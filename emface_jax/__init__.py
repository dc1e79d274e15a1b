"""The EMface and EResFD face detectors."""

from emface_jax.errors import EmfaceError
from emface_jax.faces import Faces
from emface_jax.inference.detector import Detector
from emface_jax.version import __version__

__all__ = ["Detector", "EmfaceError", "Faces", "__version__"]
