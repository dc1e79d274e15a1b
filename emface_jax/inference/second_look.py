"""Dropping false alarms by asking a second pass. A face shows at several scales; few hands do."""

import numpy as np

from emface_jax.inference.faces import Faces
from emface_jax.inference.nms import overlapping_pairs
from emface_jax.inference.passes import Pass


def confirmed(faces: Faces, sightings: dict[Pass, Faces], least_iou: float) -> Faces:
    """The faces that two passes saw, and those of a size that only one pass is trusted with."""
    seen = list(sightings.values())
    witness = np.repeat(np.arange(len(seen)), [len(part) for part in seen])
    face, other = overlapping_pairs(np.vstack([part.boxes for part in (faces, *seen)]), least_iou)
    across = (face < len(faces)) & (other >= len(faces))
    saw = np.zeros((len(faces), len(seen)), bool)
    saw[face[across], witness[other[across] - len(faces)]] = True
    trusted = np.sum([one.trusts(faces) for one in sightings], axis=0)
    return faces[(saw.sum(axis=1) > 1) | (trusted < 2)]
