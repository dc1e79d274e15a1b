"""From images to faces."""

import dataclasses
import functools
import itertools
import math
import numbers
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np

from emface_jax.data.images import ImageLike, Photo, is_image, load_photo
from emface_jax.errors import EmfaceError, require_choice, require_type
from emface_jax.faces import Faces
from emface_jax.inference.decoding import Search
from emface_jax.inference.graph_cache import fingerprint
from emface_jax.inference.nms import suppress
from emface_jax.inference.passes import largest_scale, plan_passes, views
from emface_jax.inference.runtime import Runtime, open_runtime
from emface_jax.inference.tiles import TILE_SIDE, plan_tiles
from emface_jax.overlap import overlapped
from emface_jax.spec import PROTOCOLS, ModelSpec
from emface_jax.storage.weights import Model, require_finite
from emface_jax.storage.zoo import DEFAULT_MODEL, ModelSource, load_model

BENCHMARK_CANDIDATES, BENCHMARK_FACES = 5000, 750
_MULTISCALE_IOU = 0.4
_GATHERED_PIXELS = 16 * TILE_SIDE**2


@dataclasses.dataclass(frozen=True)
class _Opener:
    """How to open a runtime again in another process. It is equal only to its own copies."""

    model: Model = dataclasses.field(compare=False)
    options: tuple[str, str, int]  # the runtime, the precision and the threads
    identity: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)

    def open(self) -> Runtime:
        return open_runtime(self.model, *self.options)

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.model)


@dataclasses.dataclass(frozen=True)
class Detector:
    """Finds faces. Make one with `Detector.load()`; threads may share it, and it pickles."""

    spec: ModelSpec
    runtime: Runtime
    threshold: float
    protocol: str = "pyramid"
    capped: bool = False  # at the benchmarks' numbers of candidates and faces
    terms: str = ""  # of use, for the weights
    min_face: float = 0
    _opener: _Opener | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        require_choice("the protocol", self.protocol, PROTOCOLS)
        require_type("the threshold", self.threshold, numbers.Real, "a number")
        require_type("min_face", self.min_face, numbers.Real, "a number of pixels")
        if not 0 <= self.threshold <= 1:
            raise EmfaceError(f"the threshold must be from 0 to 1, not {self.threshold}")
        if not 0 <= self.min_face < math.inf:
            raise EmfaceError(f"min_face must be 0 or more, not {self.min_face}")

    @classmethod
    def load(
        cls,
        model: ModelSource | Model = DEFAULT_MODEL,
        *,
        threshold: float | None = None,
        min_face: float = 0,
        branch: int | None = None,
        runtime: str = "auto",
        precision: str = "auto",
        threads: int = 0,
    ) -> Detector:
        """Load a model by its name, its run's folder or its weights file.

        Args:
            threshold: The score that a face must exceed. The default is the model's own.
            min_face: Skips the work that only faces under this many pixels need.
            branch: The RFP's dilation rate to run alone, or 0 for all. The default is the model's.
            runtime: `auto`, `openvino` or `jax`.
            precision: `auto`, `float32`, `bfloat16` or `int8`.
            threads: How many OpenVINO uses, or 0 for one on each core that the process may use.
        """
        require_type("the number of threads", threads, numbers.Integral, "a whole number")
        if isinstance(model, Model):
            require_finite(model)
        model = (model if isinstance(model, Model) else load_model(model)).with_branch(branch)
        if threshold is None:
            threshold = model.spec.detect.threshold
        opener = _Opener(model, (runtime, precision, int(threads)))
        return cls(
            model.spec,
            opener.open(),
            threshold,
            terms=model.terms,
            min_face=min_face,
            _opener=opener,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, ({k: v for k, v in vars(self).items() if k != "runtime"},)

    def settings(self) -> list[object]:
        """All that its results depend on, as values that JSON can hold."""
        model = self._opener.fingerprint if self._opener else None
        detect = dataclasses.asdict(self.spec.detect)
        return [
            model,
            detect,
            self.runtime.name,
            float(self.threshold),
            self.protocol,
            float(self.min_face),
        ]

    def with_threshold(self, threshold: float) -> Detector:
        """A detector that shares this one's network."""
        return dataclasses.replace(self, threshold=threshold)

    def for_benchmark(self, protocol: str | None = None) -> Detector:
        """One with the benchmark threshold and caps, and the model's protocol unless given."""
        detect = self.spec.detect
        return dataclasses.replace(
            self,
            threshold=detect.benchmark_threshold,
            protocol=protocol or detect.protocol,
            capped=True,
        )

    @overload
    def __call__(self, images: ImageLike) -> Faces: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, images: Iterable[ImageLike]) -> list[Faces]: ...
    def __call__(self, images: Any) -> Faces | list[Faces]:
        """The faces in a file, its bytes, a PIL image or a uint8 RGB array.

        Any other iterable of those gives a list.
        """
        if is_image(images) or not isinstance(images, Iterable) or isinstance(images, Mapping):
            return self.find([self.read(images)], in_bulk=False)[0]
        return [faces for _, _, faces in self.stream(images, self.read)]

    def read(self, image: ImageLike) -> Photo:
        """An image, decoded at no more resolution than the passes need."""
        return load_photo(image, largest_scale(self.spec, self.min_face))

    def stream[Item](
        self, items: Iterable[Item], read: Callable[[Item], Any]
    ) -> Iterator[tuple[Item, Any, Faces]]:
        """Each item, what `read` made of it, and its faces, in order and with only a few in memory.

        `read` runs on threads. Whatever it gives but a `Photo`, such as an error, has no faces.
        """
        items = iter(items)
        first = list(itertools.islice(items, 2))
        in_bulk, items = len(first) > 1, itertools.chain(first, items)

        def detect(batch: list[tuple[Item, Any]]) -> list[tuple[Item, Any, Faces]]:
            found = iter(self.find([x for _, x in batch if isinstance(x, Photo)], in_bulk))
            return [
                (k, x, next(found) if isinstance(x, Photo) else Faces.empty()) for k, x in batch
            ]

        if self.runtime.batch == 1:
            batches = overlapped(lambda k: detect([(k, read(k))]), items, self.runtime.workers)
        else:
            batches = map(
                detect, _gathered(overlapped(lambda k: (k, read(k)), items), self.runtime)
            )
        for batch in batches:
            yield from batch

    def find(self, photos: Sequence[Photo], in_bulk: bool) -> list[Faces]:
        """The faces in decoded photos. `in_bulk`: other threads are doing the same."""
        first_scale = largest_scale(self.spec, self.min_face)
        pieces, origins = [], []
        for index, (pixels, shape) in enumerate(photos):
            passes = plan_passes(self.spec.detect, self.protocol, *shape, first_scale)
            for one, view in zip(passes, views(pixels, shape, passes), strict=True):
                for tile in plan_tiles(self.spec.model.anchors, *view.shape[:2]):
                    pieces.append(tile.cut(view))
                    origins.append((index, one, one.to_image(view.shape, shape, tile.corner)))
        search = Search(self.threshold, BENCHMARK_CANDIDATES if self.capped else None)
        found = self.runtime(pieces, search, in_bulk)
        parts: list[list[tuple[Faces, np.ndarray]]] = [[] for _ in photos]
        for (index, one, to_image), faces in zip(origins, found, strict=True):
            if len(faces):
                faces = faces.transformed(to_image).clipped(*photos[index].shape)
                parts[index].append(one.weighed(faces.select(one.trusts(faces))))
        return [self._merge([part for part in each if len(part[0])]) for each in parts]

    def _merge(self, parts: list[tuple[Faces, np.ndarray]]) -> Faces:
        """From what `Pass.weighed` gave for each piece of an image."""
        detect, multiscale = self.spec.detect, self.protocol == "multiscale"
        if not parts:
            return Faces.empty(self.spec.model.head.landmarks)
        found, details = zip(*parts, strict=True)
        faces = Faces.joined(found)
        if len(parts) > 1 or multiscale:
            scores = np.concatenate([each.scores for each in found])
            faces = suppress(
                faces,
                _MULTISCALE_IOU if multiscale else detect.nms_iou,
                multiscale or detect.vote,
                np.concatenate(details)[np.argsort(-scores, kind="stable")],
            )
        faces = faces.select(faces.scores > self.threshold)
        return faces[:BENCHMARK_FACES] if self.capped else faces


def _gathered[Item](
    loaded: Iterable[tuple[Item, Any]], runtime: Runtime
) -> Iterator[list[tuple[Item, Any]]]:
    batch, pixels = [], 0
    for item, photo in loaded:
        batch.append((item, photo))
        pixels += photo.pixels.size // 3 if isinstance(photo, Photo) else 0
        if len(batch) == runtime.batch or pixels > _GATHERED_PIXELS:
            yield batch
            batch, pixels = [], 0
    if batch:
        yield batch


@functools.lru_cache(4)
def _reopened(opener: _Opener) -> Runtime:
    """A process pool sends the detector with every task, and its runtime is opened only once."""
    return opener.open()


def _unpickled(fields: dict[str, Any]) -> Detector:
    return Detector(runtime=_reopened(fields["_opener"]), **fields)
