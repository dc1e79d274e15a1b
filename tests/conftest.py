import functools
import hashlib
import http.server
import os
import shutil
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

# Tests compile many small programs and run each only briefly.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ.pop("EMFACE_DATA_DIR", None)
# The shell's own timeout may be more than the hub's client can wait on a socket, which is 24 days.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"

from emface_jax import Detector
from emface_jax.cli.main import main


def pytest_configure(config):
    """Keep compiled programs, since many tests and their processes compile the same training step.

    Each worker has a folder of its own, so that none reads what another is still writing.
    """
    programs = tempfile.TemporaryDirectory()
    config.add_cleanup(programs.cleanup)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = programs.name


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    os.environ["EMFACE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EMFACE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def shared():
    if not os.environ.get("EMFACE_TEST_DATA"):
        pytest.skip("EMFACE_TEST_DATA is unset")
    return Path(os.environ["EMFACE_TEST_DATA"]).resolve()


@pytest.fixture
def stored(tmp_path):
    """A copy of the files that release 0.1 wrote."""
    return shutil.copytree(Path(__file__).parent / "stored/version1", tmp_path / "version1")


@pytest.fixture(scope="session")
def detector():
    return Detector.load(threads=1)


@pytest.fixture(scope="session")
def photo():
    """NASA's portrait of Eileen Collins, cut so that it is not square."""
    from skimage import data

    return np.ascontiguousarray(data.astronaut()[:320, :448])


@pytest.fixture
def emface(capsys):
    """Runs a command in this process, and gives its status, output and messages."""

    def run(*arguments):
        capsys.readouterr()
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run


@pytest.fixture
def refused(emface):
    """Runs a command that must fail with one line, and gives that line."""

    def run(*arguments):
        status, _, messages = emface(*arguments)
        errors = [line for line in messages.splitlines() if line.startswith("error: ")]
        assert status == 1 and errors == messages.splitlines()[-1:], messages
        return errors[0]

    return run


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        name = self.path.rpartition("/")[2]
        if name not in self.server.files:
            return self.send_error(404)
        body = self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')  # as the hub answers
        self.send_header("X-Repo-Commit", self.path.split("/")[-3:][0])
        self.end_headers()
        return body

    def do_GET(self):
        self.server.requests.append(self.path)
        self.wfile.write((self.do_HEAD() or b"")[: self.server.cut_after])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """A loopback web server for the bytes in `server.files`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), _Handler) as web:
        web.files, web.requests, web.cut_after = {}, [], None
        web.url = f"http://127.0.0.1:{web.server_port}"
        threading.Thread(target=functools.partial(web.serve_forever, 0.01), daemon=True).start()
        yield web
        web.shutdown()


@pytest.fixture
def still(photo):
    return photo[::2, ::2]
