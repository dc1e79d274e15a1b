"""What describes a model, as immutable values that need no JAX.

These mirror the `model` and `detect` parts of a config. `configs/emface_r50.py` explains each
field.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from emface_jax.errors import EmfaceError, require_choice
from emface_jax.parts import is_own

PROTOCOLS = ("pyramid", "original", "640", "multiscale")
ALL_BRANCHES = 0


def _require_above(name: str, limit: int, *values: float) -> None:
    if not all(isinstance(value, int | float) and value > limit for value in values):
        raise EmfaceError(f"{name} must be above {limit}")


def _require_kind(part: str, kind: str, kinds: tuple[str, ...]) -> None:
    if not is_own(kind):
        require_choice(f"model.{part}.kind", kind, kinds)


@dataclass(frozen=True)
class BackboneSpec:
    kind: str
    stem: str
    stem_width: int
    depths: tuple[int, ...]
    widths: tuple[int, ...]

    def __post_init__(self) -> None:
        _require_kind("backbone", self.kind, ("bottleneck", "basic", "eresnet", "vgg"))
        require_choice("model.backbone.stem", self.stem, ("resnet", "eresnet", "direct"))
        if len(self.depths) != len(self.widths):
            raise EmfaceError("model.backbone.depths and widths need one entry for each stage")
        _require_above("model.backbone.widths and stem_width", 0, self.stem_width, *self.widths)
        _require_above("model.backbone.depths", 0, *self.depths[1:])
        _require_above("model.backbone.depths", -1, *self.depths[:1])


@dataclass(frozen=True)
class NeckSpec:
    kind: str
    width: int
    norm: bool
    upsample: str
    extra_levels: int
    p6_from: str
    cut: int
    finest_stride: int = 4

    def __post_init__(self) -> None:
        strides = (4,) if self.kind == "sepfpn" else (4, 8)
        require_choice("model.neck.finest_stride", self.finest_stride, strides)
        _require_kind("neck", self.kind, ("fpn", "sepfpn"))
        require_choice("model.neck.upsample", self.upsample, ("bilinear", "nearest"))
        require_choice("model.neck.p6_from", self.p6_from, ("p5", "c5"))
        _require_above("model.neck.width", 0, self.width)
        _require_above("model.neck.extra_levels", -1, self.extra_levels)


@dataclass(frozen=True)
class ContextSpec:
    kind: str
    rates: tuple[int, ...]
    shared_kernel: bool
    merge: str
    form: str

    def __post_init__(self) -> None:
        _require_kind("context", self.kind, ("rfp", "cascade", "none"))
        require_choice("model.context.merge", self.merge, ("mean", "sum", "concat"))
        require_choice("model.context.form", self.form, ("released", "text"))
        _require_above("model.context.rates", 0, *self.rates or (0,))


@dataclass(frozen=True)
class HeadSpec:
    kernel: int
    shared: bool
    max_out: bool
    prior: float
    landmarks: bool = False

    def __post_init__(self) -> None:
        if self.shared and self.max_out:
            raise EmfaceError("model.head.max_out needs a head for each level; unset head.shared")
        require_choice("model.head.kernel", self.kernel, (1, 3, 5, 7))
        if not 0 < self.prior < 1:
            raise EmfaceError("model.head.prior must lie between 0 and 1")


@dataclass(frozen=True)
class AnchorSpec:
    sizes: tuple[float, ...]
    shape: tuple[float, float]


@dataclass(frozen=True)
class NetworkSpec:
    backbone: BackboneSpec
    neck: NeckSpec
    context: ContextSpec
    head: HeadSpec
    anchors: AnchorSpec
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    def __post_init__(self) -> None:
        _require_above(
            "model.anchors and model.std", 0, *self.anchors.sizes, *self.anchors.shape, *self.std
        )
        if (len(self.mean), len(self.std), len(self.anchors.shape)) != (3, 3, 2):
            raise EmfaceError("model.mean and model.std take three values, and anchors.shape two")
        levels = len(self.backbone.depths) + self.neck.extra_levels
        if self.backbone.kind == "vgg":
            levels -= 1
        if levels != len(self.anchors.sizes):
            raise EmfaceError(f"model.anchors.sizes needs one size for each of {levels} levels")

    @property
    def has_own_parts(self) -> bool:
        return any(is_own(part.kind) for part in (self.backbone, self.neck, self.context))

    def with_landmarks(self, landmarks: bool) -> NetworkSpec:
        return dataclasses.replace(self, head=dataclasses.replace(self.head, landmarks=landmarks))


@dataclass(frozen=True)
class DetectSpec:
    branch: int
    threshold: float
    benchmark_threshold: float
    anonymize_threshold: float
    nms_iou: float
    vote: bool
    protocol: str
    pass_step: int
    pass_fit: int
    pass_faces: tuple[int, int]
    last_pass_from: float = 0.0
    easy_face: float = 5 / 3

    def __post_init__(self) -> None:
        require_choice("detect.protocol", self.protocol, PROTOCOLS)
        require_choice("detect.pass_step", self.pass_step, (2, 4, 8))
        if self.pass_fit < 1:
            raise EmfaceError("detect.pass_fit must be at least 1")
        if not self.easy_face > 0:
            raise EmfaceError("detect.easy_face must be above 0")
        for name in "threshold", "benchmark_threshold", "anonymize_threshold", "nms_iou":
            if not 0 <= vars(self)[name] <= 1:
                raise EmfaceError(f"detect.{name} must be from 0 to 1")
        if len(self.pass_faces) != 2 or not 0 <= self.pass_faces[0] < self.pass_faces[1]:
            raise EmfaceError("detect.pass_faces must be two sizes, the smaller one first")
        if not 0 <= self.last_pass_from < 1:
            raise EmfaceError("detect.last_pass_from must be from 0 to under 1")

    @property
    def last_pass_sure_size(self) -> float:
        """The size, in its own pixels, from which the last pass can find a face alone."""
        return self.last_pass_from * self.pass_faces[1] / self.pass_step


@dataclass(frozen=True)
class ModelSpec:
    """A network, and how to detect with it."""

    model: NetworkSpec
    detect: DetectSpec

    def __post_init__(self) -> None:
        context = self.model.context
        separable = context.kind == "rfp" and context.merge != "concat"
        rates = context.rates if separable else ()
        require_choice("detect.branch", self.detect.branch, (ALL_BRANCHES, *rates))

    def with_detect(self, **changes: Any) -> ModelSpec:
        """The same network with other detection settings."""
        return ModelSpec(self.model, dataclasses.replace(self.detect, **changes))


def parse_spec[Spec](kind: type[Spec], values: Mapping[str, Any]) -> Spec:
    """Build a spec from a config or from its JSON."""
    fields = {}
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        if field.name not in values and field.default is not dataclasses.MISSING:
            continue
        value = values[field.name]
        if isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            value = parse_spec(field.type, value)
        fields[field.name] = tuple(value) if isinstance(value, list) else value
    return kind(**fields)
