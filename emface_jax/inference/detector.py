"""From images to faces."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar, overload

import numpy as np

from emface_jax.anchors import anchor_boxes
from emface_jax.boxes import decode
from emface_jax.data.images import ImageLike, load_image
from emface_jax.errors import EmfaceError, require_choice
from emface_jax.inference.faces import Faces
from emface_jax.inference.nms import suppress
from emface_jax.inference.passes import Pass, plan_passes, views
from emface_jax.inference.runtime import Candidates, Runtime, open_runtime
from emface_jax.inference.second_look import confirmed
from emface_jax.inference.tiles import TILE_SIDE, Tile, plan_tiles
from emface_jax.overlap import overlapped
from emface_jax.spec import PROTOCOLS, ModelSpec
from emface_jax.storage.weights import Model
from emface_jax.storage.zoo import BUNDLED, ModelSource, load_model

_Tag = TypeVar("_Tag")

BENCHMARK_CANDIDATES, BENCHMARK_FACES = 5000, 750
_MULTISCALE_IOU = 0.4
_GATHERED_PIXELS = 4 * TILE_SIDE**2


@dataclasses.dataclass(frozen=True)
class Detector:
    """Finds faces. Make one with `Detector.load()`; threads may share it."""

    spec: ModelSpec
    runtime: Runtime
    threshold: float
    protocol: str = "pyramid"
    capped: bool = False  # at the benchmarks' numbers of candidates and faces
    terms: str = ""  # of use, for the weights

    def __post_init__(self) -> None:
        require_choice("the protocol", self.protocol, PROTOCOLS)
        if not 0 <= self.threshold <= 1:
            raise EmfaceError(f"the threshold must be from 0 to 1, not {self.threshold}")

    @classmethod
    def load(
        cls,
        model: ModelSource | Model = BUNDLED,
        *,
        threshold: float | None = None,
        branch: int | None = None,
        runtime: str = "auto",
        precision: str = "auto",
        threads: int = 0,
    ) -> "Detector":
        """Load a model by its name, its run's folder or its weights file.

        Args:
            threshold: The score that a face must exceed. The default is the model's own.
            branch: The RFP's dilation rate to run alone, or 0 for all. Likewise.
            runtime: `auto`, `openvino` or `jax`.
            precision: `auto`, `float32`, `bfloat16` or `int8`.
            threads: How many OpenVINO uses, or 0 for one on each core.
        """
        model = (model if isinstance(model, Model) else load_model(model)).with_branch(branch)
        if threshold is None:
            threshold = model.spec.detect.threshold
        engine = open_runtime(model, runtime, precision, threads)
        return cls(model.spec, engine, threshold, terms=model.terms)

    def with_threshold(self, threshold: float) -> "Detector":
        """A detector that shares this one's network."""
        return dataclasses.replace(self, threshold=threshold)

    def for_benchmark(self, protocol: str | None = None) -> "Detector":
        """One with the benchmark threshold and caps, and the model's protocol unless given."""
        detect = self.spec.detect
        return dataclasses.replace(
            self,
            threshold=detect.benchmark_threshold,
            protocol=protocol or detect.protocol,
            capped=True,
        )

    @overload
    def __call__(self, images: ImageLike) -> Faces: ...
    @overload
    def __call__(self, images: list[ImageLike] | tuple[ImageLike, ...]) -> list[Faces]: ...
    def __call__(
        self, images: ImageLike | list[ImageLike] | tuple[ImageLike, ...]
    ) -> Faces | list[Faces]:
        """The faces in a file, a PIL image or a uint8 RGB array. A list gives a list."""
        if not isinstance(images, list | tuple):
            return self._detect([load_image(images)])[0]
        return [faces for _, _, faces in self.stream(enumerate(overlapped(load_image, images)))]

    def stream(
        self, items: Iterable[tuple[_Tag, np.ndarray]]
    ) -> Iterator[tuple[_Tag, np.ndarray, Faces]]:
        """Add the faces to each pair of a tag and loaded pixels, holding only a batch at a time."""
        items = iter(items)
        while True:
            batch = []
            for item in itertools.islice(items, self.runtime.batch):
                batch.append(item)
                if sum(image.size // 3 for _, image in batch) > _GATHERED_PIXELS:
                    break
            if not batch:
                return
            tags, images = zip(*batch, strict=True)
            yield from zip(tags, images, self._detect(images), strict=True)

    @property
    def _second_look(self) -> float:
        """The score needed from a second pass, or 0. A threshold below it asks for every face."""
        score = self.spec.detect.second_look
        return score if self.protocol == "pyramid" and score < self.threshold else 0

    def _detect(self, images: Sequence[np.ndarray]) -> list[Faces]:
        detect, anchors = self.spec.detect, self.spec.model.anchors
        plans, pieces = [], []
        for image in images:
            passes = plan_passes(detect, self.protocol, *image.shape[:2])
            plan = []
            for one, view in zip(passes, views(image, passes), strict=True):
                tiles = plan_tiles(anchors, *view.shape[:2])
                pieces += [tile.cut(view) for tile in tiles]
                plan.append((one, view.shape, tiles))
            plans.append(plan)
        found = iter(self.runtime(pieces, self._second_look or self.threshold))
        results = []
        for image, plan in zip(images, plans, strict=True):
            sightings = {}
            for one, shape, tiles in plan:
                faces = Faces.joined(self._decode(tile, next(found)) for tile in tiles)
                if len(faces):
                    faces = suppress(faces, detect.nms_iou, detect.vote)
                    faces = one.to_image(faces, shape, image.shape)
                sightings[one] = faces
            results.append(self._merge(sightings))
        return results

    def _decode(self, tile: Tile, found: Candidates) -> Faces:
        indices, offsets, scores, (height, width) = found
        if not len(scores):
            return Faces.empty()
        if self.capped and len(scores) > BENCHMARK_CANDIDATES:
            best = np.argpartition(-scores, BENCHMARK_CANDIDATES)[:BENCHMARK_CANDIDATES]
            indices, offsets, scores = indices[best], offsets[best], scores[best]
        anchors, own = tile.place(anchor_boxes(self.spec.model.anchors, height, width, indices))
        return Faces(decode(offsets, anchors), scores)[own]

    def _merge(self, sightings: dict[Pass, Faces]) -> Faces:
        parts = [
            faces[one.trusts(faces) & (faces.scores > self.threshold)]
            for one, faces in sightings.items()
            if len(faces)
        ]
        faces, detect = Faces.joined(parts), self.spec.detect
        if self.protocol == "multiscale":
            faces = suppress(faces, _MULTISCALE_IOU, vote=True)
        elif len(parts) > 1:
            faces = suppress(faces, detect.nms_iou, detect.vote)
        if self._second_look and len(faces):
            faces = confirmed(faces, sightings, detect.nms_iou)
        return faces[:BENCHMARK_FACES] if self.capped else faces
