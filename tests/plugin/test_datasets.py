import pickle

import numpy as np
import pytest
import torch
from basicsr.data import build_dataloader, build_dataset

from mtsnet_arch.data.prepare import Recipe, prepare
from mtsnet_arch.plugin.run.workers import worker_context
from tests.helpers import make_pairs, photo, save

TRAIN = {"name": "set", "phase": "train", "scale": 1, "gt_size": 16, "batch_size_per_gpu": 1, "num_worker_per_gpu": 1}
STOCK = {"type": "PairedImageDataset", "io_backend": {"type": "disk"}, "use_hflip": True, "use_rot": True}


@pytest.mark.parametrize(("kind", "repeats"), [(STOCK, True), ({"type": "MTSPairedDataset"}, False)])
def test_workers_draw_new_crops_every_epoch(tmp_path, kind, repeats):
    settings = TRAIN | kind | make_pairs(tmp_path, 1)
    loader = build_dataloader(build_dataset(settings), settings, 0, sampler=[0], seed=0)
    loader.multiprocessing_context = worker_context()  # its workers need not import torch anew
    first, second = (next(iter(loader))["gt"] for _ in range(2))
    assert torch.equal(first, second) == repeats


def test_lmdb_reads_as_folders_do_twice_over_and_pickled(tmp_path):
    folders = make_pairs(tmp_path)
    (gt, lq), _ = prepare([tmp_path / "gt"], [tmp_path / "lq"], tmp_path / "out", Recipe())
    common = {"name": "set", "phase": "val", "type": "MTSPairedDataset"}
    expected = build_dataset(common | folders)[3]
    datasets = [build_dataset(common | {"dataroot_gt": str(gt), "dataroot_lq": str(lq)}) for _ in range(2)]
    assert torch.equal(datasets[0][3]["gt"], expected["gt"])
    for dataset in (datasets[1], pickle.loads(pickle.dumps(datasets[0]))):
        assert torch.equal(dataset[3]["lq"], expected["lq"])


@pytest.mark.parametrize("compress", [True, False])
def test_the_stock_data_set_reads_our_lmdb(tmp_path, compress):
    names = ["a/1.png", "b/1.png", "shot.1.png", "shot.2.png", "雨.png", "IMG 2.PNG"]
    for index, name in enumerate(names):
        save(tmp_path / "gt" / name, np.full((8, 8, 3), (index, 100, 200), np.uint8))
    (gt, lq), _ = prepare([tmp_path / "gt"], [], tmp_path / "out", Recipe(scale=2, compress=compress))
    roots = {"dataroot_gt": str(gt), "dataroot_lq": str(lq), "io_backend": {"type": "lmdb"}}
    dataset = build_dataset(STOCK | roots | {"name": "set", "phase": "val", "scale": 2})
    colours = sorted((dataset[index]["lq"][:, 0, 0] * 255).round().tolist() for index in range(len(dataset)))
    assert colours == [[index, 100, 200] for index in range(len(names))]


@pytest.mark.parametrize("scale", [1, 2])
def test_a_small_pair_is_padded_and_stays_aligned(tmp_path, scale):
    small = photo(40 // scale, 40 // scale)
    save(tmp_path / "lq/a.png", small)
    save(tmp_path / "gt/a.png", small.repeat(scale, 0).repeat(scale, 1))
    roots = {"dataroot_gt": str(tmp_path / "gt"), "dataroot_lq": str(tmp_path / "lq")}
    dataset = build_dataset(TRAIN | roots | {"type": "MTSPairedDataset", "gt_size": 64, "scale": scale})
    samples = [dataset[0] for _ in range(100)]
    assert all(s["gt"].shape == (3, 64, 64) and torch.equal(s["gt"][:, ::scale, ::scale], s["lq"]) for s in samples)
    assert len({sample["gt"].numpy().tobytes() for sample in samples}) == 8


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("stored", ["folder", "lmdb"])
def test_grey_and_deep_images_are_scaled_by_their_own_depth(tmp_path, channels, stored):
    save(tmp_path / "gt/a.png", np.full((4, 4), 13107, np.uint16))
    save(tmp_path / "gt/b.png", np.full((4, 4), 51, np.uint8))
    save(tmp_path / "gt/c.png", np.full((4, 4, 3), 51, np.uint8))
    root = (
        tmp_path / "gt"
        if stored == "folder"
        else prepare([tmp_path / "gt"], [], tmp_path, Recipe(compress=False))[0][0]
    )
    dataset = build_dataset(
        {"name": "set", "phase": "val", "type": "MTSCleanDataset", "dataroot_gt": str(root), "in_ch": channels}
    )
    for index in range(3):
        torch.testing.assert_close(dataset[index]["gt"], torch.full((channels, 4, 4), 0.2))


@pytest.mark.parametrize(
    ("sigma_type", "sigma_range", "low", "high"),
    [("constant", 25, 25, 25), ("random", [10, 50], 10, 50), ("choice", [5, 15], 5, 15)],
)
def test_noise_has_the_asked_strength_and_is_not_clipped(tmp_path, sigma_type, sigma_range, low, high):
    save(tmp_path / "a.png", np.zeros((64, 64, 3), np.uint8))
    noise = {"type": "MTSGaussianNoiseDataset", "sigma_type": sigma_type, "sigma_range": sigma_range, "gt_size": 64}
    dataset = build_dataset(TRAIN | noise | {"dataroot_gt": str(tmp_path)})
    sigmas = [dataset[0]["lq"].std().item() * 255 for _ in range(200)]
    assert (min(sigmas), max(sigmas)) == pytest.approx((low, high), rel=0.05)
    grey = build_dataset(TRAIN | noise | {"dataroot_gt": str(tmp_path), "grey_probability": 1})[0]["lq"]
    assert grey.shape == (3, 64, 64) and grey.std() > 0 and torch.equal(grey[0], grey[2])
    rounded = build_dataset(TRAIN | noise | {"dataroot_gt": str(tmp_path), "quantise_probability": 1})[0]["lq"] * 255
    assert rounded.min() == 0 and (rounded - rounded.round()).abs().max() < 1e-4
