"""Downloads, from a server on this machine."""

import hashlib
import io
import zipfile

import numpy as np
import pytest
import scipy.io

from emface_jax import EmfaceError
from emface_jax.data import wider
from emface_jax.storage.download import Remote, download, download_from_hub


@pytest.fixture
def hub(server, monkeypatch):
    """The server, standing in for Hugging Face."""
    address = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.url)
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", address)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    return server


def serve(server, name, content):
    server.files[name] = content
    return Remote(f"{server.url}/{name}", hashlib.sha256(content).hexdigest())


def zipped(name, content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def cell(value):
    holder = np.empty((1, 1), object)
    holder[0, 0] = value
    return holder


def test_the_first_run_downloads_wider_face(hub, server, empty_cache, monkeypatch, emface, photo):
    import cv2

    labels = "0--Parade/0_a.jpg\n2\n178 55 94 120\n400 5 20 20\n"
    picture = cv2.imencode(".jpg", photo[..., ::-1])[1].tobytes()
    for name, member, content in [
        ("wider_face_split", "wider_face_val_bbx_gt.txt", labels),
        ("WIDER_val", "images/0--Parade/0_a.jpg", picture),
    ]:
        remote = serve(server, f"{name}.zip", zipped(f"{name}/{member}", content))
        monkeypatch.setitem(
            wider.ARCHIVES, name, wider.ARCHIVES[name]._replace(sha256=remote.sha256)
        )
    for subset, rows in {"easy": [[1]], "medium": [[1]], "hard": [[1], [2]]}.items():
        lists = {"event_list": cell("0--Parade"), "file_list": cell(cell("0_a"))}
        scipy.io.savemat(buffer := io.BytesIO(), lists | {"gt_list": cell(cell(np.array(rows)))})
        monkeypatch.setitem(
            wider.SUBSET_LISTS, subset, serve(server, f"{subset}.mat", buffer.getvalue())
        )
    for first in True, False:
        status, out, messages = emface("evaluate", "--model=emface_small")
        assert (status, out) == (0, "easy: 100.00\nmedium: 100.00\nhard: 50.00\n")
        assert ("non-commercial" in messages) == first
    fetched = [path for path in server.requests if path.endswith((".zip", ".mat"))]
    assert len(fetched) == 5 and f"/resolve/{wider.ARCHIVES['WIDER_val'].revision}/" in fetched[0]


def test_an_archive_that_is_in_the_cache_is_not_fetched(hub, tmp_path):
    (tmp_path / "WIDER_val.zip").write_bytes(b"saved earlier")
    file = wider.ARCHIVES["WIDER_val"]._replace(sha256=hashlib.sha256(b"saved earlier").hexdigest())
    assert (
        download_from_hub(file, tmp_path, "").read_bytes() == b"saved earlier" and not hub.requests
    )
    hub.files["WIDER_val.zip"] = b"another"
    with pytest.raises(EmfaceError, match="wrong checksum"):
        download_from_hub(wider.ARCHIVES["WIDER_val"], tmp_path, "")


def test_a_broken_download_leaves_nothing_and_works_the_next_time(server, tmp_path):
    remote = serve(server, "a.zip", content := bytes(range(256)) * 100)
    server.cut_after = 1000
    with pytest.raises(EmfaceError, match="run again"):
        download(remote, tmp_path, "")
    assert not list(tmp_path.iterdir())
    server.cut_after = None
    assert download(remote, tmp_path, "").read_bytes() == content


def test_a_corrupt_or_absent_download_is_refused(server, tmp_path):
    remote = serve(server, "a.zip", b"right")
    server.files["a.zip"] = b"wrong"
    with pytest.raises(EmfaceError, match="wrong checksum"):
        download(remote, tmp_path, "")
    server.files.clear()
    with pytest.raises(EmfaceError, match="404"):
        download(remote, tmp_path, "")
    assert not list(tmp_path.glob("a.zip*"))
