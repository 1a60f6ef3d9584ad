import runpy
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from mtsnet_arch import VanillaCNN, VanillaMTSNet
from mtsnet_arch.experiments import small_networks
from mtsnet_arch.experiments.labelled import load_splits
from mtsnet_arch.experiments.receptive_field import effective_receptive_field
from mtsnet_arch.inference.summary import count_parameters
from tests.helpers import REPOSITORY, photo, save

MNIST, STL10 = (1, 32, 32), (3, 96, 96)


@pytest.fixture
def script(monkeypatch, tmp_path, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(REPOSITORY / "scripts" / name), run_name="__main__")
        *lines, drawn = capsys.readouterr().out.splitlines()
        assert Image.open(drawn.removeprefix("Drew ")).width > 300
        return lines

    return run


def test_table_three():
    counts = [
        count_parameters(small_networks.tensor_sum_classifier(shape, 10, terms, plus))
        for shape, terms in ((MNIST, 7), (STL10, 5))
        for plus in (False, True)
    ]
    assert counts == [2709, 11384, 4265, 277380]
    with torch.device("meta"):
        assert [count_parameters(small_networks.dense_classifier(shape)) for shape in (MNIST, STL10)] == [
            1059850,
            764716042,
        ]


@pytest.mark.parametrize("shape", [MNIST, (3, 32, 32), STL10])
@pytest.mark.parametrize("build", [small_networks.mts_autoencoder, small_networks.tensor_train_autoencoder])
def test_autoencoders_keep_an_eighth(shape, build):
    with torch.device("meta" if shape == STL10 else "cpu"):  # there a tensor train's matrix takes 400 MB
        network, images = build(shape), torch.rand(1, *shape)
    assert min(network[:end](images).numel() for end in range(1, len(network) + 1)) * 8 == images.numel()
    assert network(images).shape == images.shape


@pytest.mark.parametrize(("task", "least"), [("classification", 95), ("compression", 15)])
def test_every_small_network_learns(script, tmp_path, task, least):
    labels = np.random.default_rng(0).integers(10, size=384)
    images = np.stack([photo(28, 28, label)[..., 0] for label in range(10)])[labels]
    np.savez(tmp_path / "toy.npz", x_train=images, y_train=labels, x_test=images[:50], y_test=labels[:50])
    lines = script("paper_small_networks.py", task, "toy.npz", "--terms", 3, "--ranks", 4, "--epochs", 25)
    assert len(lines) >= 3 and all(float(line.split()[-1]) > least for line in lines), lines


def test_mnist_comes_through_torchvision(tmp_path):
    raw = tmp_path / "MNIST/raw"
    raw.mkdir(parents=True)
    for part, count in (("train", 20), ("t10k", 3)):
        (raw / f"{part}-images-idx3-ubyte").write_bytes(
            np.array([2051, count, 28, 28], ">i4").tobytes() + b"\xff" * 784 * count
        )
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(np.array([2049, count], ">i4").tobytes() + b"\x07" * count)
    train, test = load_splits("mnist", tmp_path)
    assert train.images.shape == (20, *MNIST) and test.labels.tolist() == [7] * 3 and test.images.mean() == 1
    assert [len(split.labels) for split in load_splits("mnist", tmp_path, validate=True)] == [18, 2]


def test_receptive_fields_have_the_reach_of_the_layers():
    images = torch.rand(2, 3, 48, 48)
    assert (effective_receptive_field(VanillaCNN(16, 1), images) > 0).sum() == 7 * 7
    assert (effective_receptive_field(VanillaMTSNet(8, 0, window_sizes=[4, 16]), images) > 0).sum() == 16 * 16


def test_the_comparison_and_receptive_field_scripts(script, identity, tmp_path):
    save(tmp_path / "photos/a.png", photo(30, 41))
    lines = script("paper_equal_time.py", "photos", "photos", "--seconds", 0.01)
    scores = [float(line.removesuffix(" dB").split()[-1]) for line in lines]
    assert len(scores) == 6 and all(3 < score < 30 for score in scores), lines
    assert ": 1 pixels" in script("paper_receptive_field.py", "photos", identity)[0]
