"""Downloads, against a server on loopback."""

import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch

from mtsnet_arch import MTSNet, load_network
from mtsnet_arch.checkpoints import named
from mtsnet_arch.checkpoints.released import to_released_keys
from mtsnet_arch.errors import InputError

NAME = "mts_denoising_sigma25_nb1"


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "denoising").mkdir()
    torch.save({"params": to_released_keys(MTSNet(4, [1]).state_dict())}, tmp_path / f"denoising/{NAME}.pth")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("MTSNET_WEIGHTS_URL", f"http://127.0.0.1:{running.server_port}")
        monkeypatch.setenv("MTSNET_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield running
        running.shutdown()


def go_offline(server):
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("known", [True, False])
def test_a_name_downloads_once_and_shows_its_licence(server, mtsnet, tmp_path, monkeypatch, known):
    digest = hashlib.sha256((tmp_path / f"denoising/{NAME}.pth").read_bytes()).hexdigest()
    monkeypatch.setitem(named.RELEASED, NAME, ("denoising", digest if known else None))
    assert "CC BY-NC 4.0" in mtsnet("info", "-w", NAME)
    go_offline(server)
    assert isinstance(load_network(NAME), MTSNet)


def test_a_wrong_download_is_discarded(server, tmp_path):
    with pytest.raises(InputError, match="SHA-256"):
        load_network(NAME)
    assert not list(tmp_path.glob("cache/*"))


def test_offline_the_error_says_what_to_fetch_and_how_to_pass_it(server):
    go_offline(server)
    with pytest.raises(InputError, match=rf"/denoising/{NAME}\.pth.*--weights {NAME}\.pth"):
        load_network(NAME)


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'mts_deraining_nb6'"):
        load_network("mts_derain_nb6")


def test_the_checksums_are_those_of_the_released_files(shared):
    for path in (shared / "weights").iterdir():
        assert named.RELEASED[path.stem][1] == hashlib.sha256(path.read_bytes()).hexdigest()
