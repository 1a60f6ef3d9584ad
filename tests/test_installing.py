"""Installs outside the checkout, and fetching BasicSR from a package index, which here is a server on loopback."""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
import venv
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mtsnet_arch import fetching
from tests.helpers import REPOSITORY, finish, free_port, start, weights, write_options

ARCHIVE = "basicsr-1.4.2.tar.gz"
FETCH = "-m", "mtsnet_arch", "fetch"


class Index(BaseHTTPRequestHandler):
    def do_GET(self):
        is_archive = self.path.endswith(ARCHIVE)
        self.server.downloads += is_archive
        link = f'<a href="/{ARCHIVE}#sha256={hashlib.sha256(self.server.archive).hexdigest()}">{ARCHIVE}</a>'
        self.send_response(200)
        self.send_header("Content-Type", "application/gzip" if is_archive else "text/html")
        self.end_headers()
        self.wfile.write(self.server.archive if is_archive else link.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def index(tmp_path, monkeypatch):
    """The only index that pip knows, through its configuration file. Our cache starts empty."""
    fetching.fetch("basicsr")
    with ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        server.archive, server.downloads = (fetching.package_file("basicsr").parents[1] / ARCHIVE).read_bytes(), 0
        for name in [name for name in os.environ if name.startswith("PIP_")]:
            monkeypatch.delenv(name)
        settings = f"index-url = http://127.0.0.1:{server.server_port}\nextra-index-url =\nfind-links =\n"
        (tmp_path / "pip.conf").write_text(f"[global]\n{settings}no-cache-dir = true\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        monkeypatch.setenv("MTSNET_CACHE", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_processes_that_start_together_fetch_once(index, tmp_path):
    output = finish(*(start(tmp_path, *FETCH) for _ in range(3)))
    assert index.downloads == output.count("Fetched BasicSR 1.4.2") == 1
    assert output.count(f"basicsr is at {tmp_path}/cache/basicsr-1.4.2/basicsr/__init__.py") == 3


def test_another_file_under_basicsrs_name_is_refused(index, tmp_path):
    index.archive += b"\0"
    assert "DO NOT MATCH THE HASHES" in finish(start(tmp_path, *FETCH), status=1)
    assert not list(tmp_path.glob("cache/**/*.py"))


def test_a_node_with_no_network_is_told_the_command(index, options, tmp_path):
    command = "-m", "mtsnet_arch", "train", "-opt", options
    output = finish(start(tmp_path, *command, PIP_INDEX_URL=f"http://127.0.0.1:{free_port()}"), status=1)
    assert output.count("\n") == 1 and "Run `mtsnet fetch` beforehand" in output


def test_looking_for_basicsr_fetches_nothing(index, tmp_path):
    (tmp_path / "basicsr").mkdir()  # as in the checkout
    output = finish(start(tmp_path, "-c", "import importlib.util as u; print(u.find_spec('basicsr').origin)"))
    assert output == f"{fetching.package_file('basicsr')}\n" and not (tmp_path / "cache").exists()


@pytest.fixture
def options(tmp_path):
    return write_options(tmp_path)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_trains_at_once(index, options, tmp_path, monkeypatch, source):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    copy = tmp_path / "copy"
    for folder in ("mtsnet_arch", "basicsr"):
        shutil.copytree(REPOSITORY / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, copy)
    files = {path.relative_to(copy).as_posix() for path in copy.glob("mtsnet_arch/**/*") if path.is_file()}
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--no-isolation", copy], check=True, capture_output=True)
        (requirement,) = copy.glob("dist/*.whl")
        packed = {name for name in zipfile.ZipFile(requirement).namelist() if ".dist-info/" not in name}
        assert packed == files | {"mtsnet_arch.pth", "mtsnet_arch.start"}
    else:
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
            subprocess.run(["git", *command], cwd=copy, check=True, capture_output=True)
        requirement = f"git+{copy.as_uri()}"

    # A fresh environment that borrows the dependencies. A plain path does not run the .pth files in it.
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    packages, lender = next(tmp_path.glob("env/lib/*/site-packages")), sysconfig.get_path("purelib")
    (packages / "borrowed.pth").write_text(lender)
    shutil.copy(f"{lender}/distutils-precedence.pth", packages)  # how setuptools gives BasicSR its distutils
    pip = "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"
    finish(start(tmp_path, *pip, requirement, python=python))
    shutil.rmtree(copy)

    # Either the command or the user's own script may be the first to need BasicSR.
    code = "import basicsr, inspect; print(inspect.getfile(basicsr.utils.registry.ARCH_REGISTRY.get('MTSNet')))"
    if source == "git":
        assert str(tmp_path / "env") in finish(start(tmp_path, "-c", code, python=python))
    without_compiling = "--force_yml", "network_g:backend=torch"
    output = finish(start(tmp_path, "env/bin/mtsnet", "train", "-opt", options, *without_compiling, python=python))
    assert weights(tmp_path).isfinite().all()
    assert index.downloads == 1 and ("Fetched BasicSR" in output) == (source == "wheel")
