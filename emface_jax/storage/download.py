"""Downloads into the cache, checked against their sums."""

import hashlib
import logging
import sys
from pathlib import Path
from typing import NamedTuple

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


class HubFile(NamedTuple):
    """A file of a dataset on Hugging Face."""

    repository: str
    revision: str
    name: str
    sha256: str


def download(remote: Remote, folder: Path, terms: str) -> Path:
    """The file in `folder`, fetched unless a sound copy is there. `terms` is shown on fetching."""
    path = folder / remote.name
    if _is_sound(path, remote.sha256):
        return path
    import pooch  # slow to import

    log.info("Downloading %s. %s.", remote.url, terms)
    pooch.get_logger().setLevel(logging.WARNING)
    fetch = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=_TIMEOUT_SECONDS)
    try:
        return Path(pooch.retrieve(remote.url, remote.sha256, path.name, folder, downloader=fetch))
    except ValueError as error:
        raise _wrong_checksum(remote.url) from error
    except OSError as error:
        raise _failed(remote.url, error, path) from error


def download_from_hub(file: HubFile, folder: Path, terms: str) -> Path:
    """Like `download`. A copy that the user saved directly in `folder` is taken too."""
    saved = folder / Path(file.name).name
    if _is_sound(saved, file.sha256):
        return saved
    from huggingface_hub import hf_hub_download  # slow to import

    source = f"{file.name} of {file.repository} from Hugging Face"
    log.info("Downloading %s. %s.", source, terms)
    try:
        where = {"repo_type": "dataset", "revision": file.revision, "local_dir": folder}
        path = Path(hf_hub_download(file.repository, file.name, **where))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise _failed(source, error, saved) from error
    if not _is_sound(path, file.sha256):
        path.unlink()
        raise _wrong_checksum(source)
    return path


def _is_sound(path: Path, sha256: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def _wrong_checksum(source: str) -> EmfaceError:
    return EmfaceError(f"{source} arrived with the wrong checksum; run again to retry")


def _failed(source: str, error: Exception, path: Path) -> EmfaceError:
    return EmfaceError(
        f"cannot download {source}: {first_line(error)}; run again, or save it as {path}"
    )
