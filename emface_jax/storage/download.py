"""Downloads with progress, checksums and resuming."""

import hashlib
import http.client
import logging
import shutil
import urllib.error
import urllib.request
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from tqdm import tqdm

from emface_jax.errors import EmfaceError, first_line

ERESFD_REPOSITORY = (
    "https://raw.githubusercontent.com/clovaai/EResFD/6ba3f1ff0ab25fb361d4874723a7367e3696a4a0"
)
_TIMEOUT_SECONDS = 60

log = logging.getLogger(__name__)


class Remote(NamedTuple):
    url: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def download(remote: Remote, folder: Path, terms: str) -> Path:
    """The file in `folder`, fetched unless a sound copy is there. `terms` is shown on fetching."""
    path = folder / remote.name
    if _is_sound(path, remote):
        return path
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f"{remote.name}.partial"
    with FileLock(folder / f".{remote.name}.lock"):
        if _is_sound(path, remote):  # another process fetched it while we waited
            return path
        log.info("Downloading %s. %s.", remote.url, terms)
        try:
            _fetch(remote, partial)
        except (OSError, http.client.HTTPException) as error:
            raise EmfaceError(
                f"cannot download {remote.url}: {first_line(error)}; "
                f"run again to resume, or save it as {path}"
            ) from error
        if not _is_sound(partial, remote):
            partial.unlink()
            raise EmfaceError(f"{remote.url} arrived with the wrong checksum; run again to retry")
        return partial.replace(path)


def _is_sound(path: Path, remote: Remote) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == remote.sha256


def _fetch(remote: Remote, partial: Path) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    request = urllib.request.Request(
        remote.url, headers={"Range": f"bytes={have}-"} if have else {}
    )
    try:
        response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if have and error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing is left to fetch, and the checksum decides
        raise
    if response.status != http.HTTPStatus.PARTIAL_CONTENT:
        have = 0
    total = None if response.length is None else have + response.length
    progress = {"total": total, "initial": have, "desc": remote.name, "leave": False}
    with (
        response,
        partial.open("ab" if have else "wb") as file,
        tqdm.wrapattr(file, "write", disable=None, **progress) as counted,
    ):
        shutil.copyfileobj(response, counted)
    if response.length:
        raise ConnectionError("the connection closed early")
