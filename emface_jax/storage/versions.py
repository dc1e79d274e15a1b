"""The one step that brings a stored header, from any release, to today's format."""

import copy
from pathlib import Path
from typing import Any, Literal

from emface_jax.errors import EmfaceError
from emface_jax.terms import WIDER_TERMS, backbone_terms, joined_terms

Kind = Literal["weights", "run", "checkpoint", "manifest", "record", "ledger"]
Header = dict[str, Any]

NEWEST: dict[Kind, int] = {
    "weights": 2,
    "run": 2,
    "checkpoint": 1,
    "manifest": 1,
    "record": 1,
    "ledger": 1,
}


def upgraded(kind: Kind, header: Header, path: Path) -> Header:
    """A header as this release would write it. One from a later release is refused."""
    stated = str(header["format_version"]).removesuffix(".0")  # as some editors of JSON write it
    version = int(stated) if stated.isdecimal() else 0
    if not 1 <= version <= NEWEST[kind]:
        raise EmfaceError(
            f"{path} is in format {stated}, and this release reads up to {NEWEST[kind]}: "
            "upgrade emface-jax"
        )
    for older in range(version, NEWEST[kind]):
        header = copy.deepcopy(header) | {"format_version": older + 1}
        _STEPS[kind, older](header)
    return header


def _spec_from_1(header: Header) -> None:
    header["model"]["head"]["landmarks"] = False
    header["model"]["neck"]["finest_stride"] = 4
    header["detect"] |= {"last_pass_from": 0.0, "easy_face": 5 / 3}
    del header["detect"]["second_look"]


def _weights_from_1(header: Header) -> None:
    _spec_from_1(header)
    header["branches"] = None  # not recorded, so any may run


def _run_from_1(header: Header) -> None:
    _spec_from_1(header)
    data, train, folder = header["data"], header["train"], header["data_dir"]
    data |= dict.fromkeys(("turned", "tilted", "portraits", "degraded", "backgrounds"), 0.0)
    data |= {"mosaics": 0.0, "large_every": 0, "processes": 0, "decoded_dir": ""}
    train |= {"teacher": "", "least_warmup_steps": 1, "landmark_weight": 8.0}
    train |= {"background_weight": 1.0}
    from_wider = train["init_from"] in ("emface_small", "eresfd") or (
        Path(folder, "WIDER_train").is_dir() if folder else data["source"] != "drawn"
    )
    header["terms"] = joined_terms(
        WIDER_TERMS if from_wider else "", backbone_terms(train["backbone_weights"])
    )
    header["data_digest"] = None
    header["keeps_recipe"] = True  # the configs that come with the package have changed since


_STEPS = {("weights", 1): _weights_from_1, ("run", 1): _run_from_1}
