"""The EMface and EResFD face detectors."""

from emface_jax.errors import EmfaceError
from emface_jax.faces import Face, Faces
from emface_jax.hiding.anonymizer import anonymize
from emface_jax.hiding.files import anonymize_file, anonymize_files
from emface_jax.hiding.masks import Mask
from emface_jax.inference.detector import Detector
from emface_jax.media.alignment import align
from emface_jax.media.clips import Encoding
from emface_jax.media.footage import track_faces, video_frames
from emface_jax.version import __version__

__all__ = [
    "Detector",
    "EmfaceError",
    "Encoding",
    "Face",
    "Faces",
    "Mask",
    "__version__",
    "align",
    "anonymize",
    "anonymize_file",
    "anonymize_files",
    "track_faces",
    "video_frames",
]
