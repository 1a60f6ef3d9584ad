"""Option files as people type them, and the ones that ship."""

import io
import re
import sys

import pytest
import torch
import yaml

from mtsnet_arch import load_network, save_network
from mtsnet_arch.plugin.options.files import read_option_file
from mtsnet_arch.plugin.run.stream import SeededSamples
from tests.helpers import REPOSITORY, TINY, log_of, make_pairs, photo, save, weights
from tests.plugin.conftest import STOCK

SWAPPED = " ".join(STOCK)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("0.001", "1e-3").replace("total_iter: 6", "total_iter: 6e0").encode(),
        lambda text: text.replace("0.001", "!!float 1e-3").replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"# 雨\n{text}".replace("0.001", "'0.001'").encode("utf-16"),
    ],
)
def test_files_as_saved_give_the_same_run(train, options, tmp_path, resave):
    train("name=clean")
    options.write_bytes(resave(options.read_text()))
    train()
    assert torch.equal(weights(tmp_path), weights(tmp_path, "clean"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("train:ema_deacy=0.9", "train:ema_deacy is not an option. Did you mean 'ema_decay'"),
        ("datasets:train:use_flip=true", "Did you mean 'use_hflip'"),
        ("network_g:embed_dims=8", "Did you mean 'embed_dim'"),
        ("network_g:type=MTSnet", "Did you mean 'MTSNet'"),
        ("train:optim_g:weight_decy=0", "Did you mean 'weight_decay'"),
        ("train:optim_g:type=Adamw", "Did you mean 'AdamW'"),
        ("train:optim_g:lr=fast", "train:optim_g:lr.*'fast'"),
        ("train:scheduler:milestones=~ train:scheduler:type=CosineAnnealingRestartLR", "train:scheduler"),
        ("model_type=mtsnetmodel train:grad_clip=1", "Did you mean 'MTSNetModel'"),
        ("train:pixel_opt:reduction=average", "reduction mode: average"),
        ("train:pixel_opt=~", "train:pixel_opt is missing"),
        ("val:metrics:psnr:test_y_chanel=true", "Did you mean 'test_y_channel'"),
        ("train:lr_multipliers={stom: 2}", "'stom'"),
        ("datasets:train:dataroot_gt=nowhere", "data set pairs: nowhere is not a folder"),
        ("datasets:train:batch_size_per_gpu=6", "5 images are fewer than one batch of 6"),
        ("datasets:train:iters=[1,2]", "one entry per stage"),
        ("datasets:train:iters=[1] datasets:train:gt_sizes=[32] datasets:train:mini_batch_sizes=[1]", "exceed gt_size"),
        ("scale=3 network_g:upscale=3", "gt_size 16 must be a multiple of scale 3"),
        ("scale=2", "upscale is 1, but scale is 2"),
        ("scale=2 network_g:upscale=2 network_g:upsampler=pixelshuffle", r"0\.png is 40x32.*scale 2"),
        ("path:pretrain_network_g=gone.pth", "pretrain_network_g: gone.pth"),
        ("model_type=SRModel train:grad_clip=1", "train:grad_clip needs model_type: MTSNetModel"),
        ("datasets:val:type=PairedImageDataset datasets:val:meta_info_file=basicsr/x.txt", "Remove the key"),
        ("datasets:train:sigma_range=25", "sigma_range needs type: MTSGaussianNoiseDataset; MTSPairedDataset does not"),
        (f"{SWAPPED} datasets:train:sigma_range=25", "sigma_range needs type: MTSGaussianNoiseDataset"),
        (f"{SWAPPED} datasets:train:noise=25", "noise needs type: MTSGaussianNoiseDataset, which calls it sigma_range"),
        (f"{SWAPPED} datasets:train:iters=[1]", "iters needs model_type: MTSNetModel"),
        (f"{SWAPPED} train:use_amp=true", "train:use_amp is not an option"),
        (f"{SWAPPED} total_iter=9", "total_iter is not an option"),
        (f"{SWAPPED} network_g:in_chans=1", "gives 3 channel.*add `color: y`.*MTSPairedDataset"),
        (f"{SWAPPED} datasets:val:dataroot_gt=~", "dataroot_gt is missing, and val:metrics:psnr needs clean images"),
        (f"{SWAPPED} network_g={{type: MTS,in_channels: 3,out_channels: 1}}", r"gives \[2, 1, 16, 16\] for a target"),
        ("datasets:train:type=MTSCleanDataset", "dataroot_lq needs type: MTSPairedDataset"),
        ("datasets:train:meta_info_file=list.txt", "meta_info_file is not read by MTSPairedDataset"),
        ("datasets:val:gt_size=16", "datasets:val:gt_size is for training"),
        ("datasets:val=~", "val:metrics has nothing to score"),
        ("datasets:val_2={name: held,type: MTSCleanDataset,dataroot_gt: data/gt}", "the name 'held' must give one set"),
        ("val:metrics:psnr:crop_border=16", "too small to score"),
        ("path:models=elsewhere", "path:models is set by the run"),
        ("train:total_iter=yes", "total_iter: Input cannot be true or false"),
        ("datasets:train:dataroot_gt=~data/gt", "starts with no user's home"),
        ("network_g={type: SwinIR,upscale: 1,depths: [100000]}", "network_g:depths adds up to more than the limit"),
        ("name=..", "name '..' must be the name of one folder"),
        ("train:optim_g={type: LBFGS,lr: 1}", "a step of .* fails: .*closure"),
        ("network_g:window_sizes=[10,20,30] network_g:stem_window_sizes=[64]", "window_sizes .* stem_window_sizes"),
        ("datasets:train:gt_size=8192 datasets:train:batch_size_per_gpu=5", "past the limit of 268,435,456"),
        ("datasets:train:num_worker_per_gpu=100000", "num_worker_per_gpu: .*256"),
    ],
)
def test_mistakes_are_refused_by_name_and_the_last_run_stays(train, tmp_path, overrides, message):
    (tmp_path / "experiments/run").mkdir(parents=True)
    (tmp_path / "experiments/run/kept").touch()
    with pytest.raises(SystemExit, match=message):
        train(*re.split(r"(?<!:) ", overrides))
    assert (tmp_path / "experiments/run/kept").exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace("total_iter", "total_iters"), "train:total_iter is missing.*'total_iters'"),
        (lambda text: text + "name: again\n", "name is given twice.*line"),
        (lambda text: text.replace("  total_iter", "\ttotal_iter"), "cannot read.*line"),
        (lambda text: "", "does not hold options"),
        (lambda text: text + "loop: &loop [*loop]\n", "contains itself"),
        (lambda text: "a0: &a0 0\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "limit"),
        (lambda text: text + "on: 1\n", "the key True is not read as text"),
        (lambda text: text + 'root: "D:\\0801"\n', "single quotes"),
        (lambda text: text + "#" * 10**6, "limit of 1,000,000 bytes"),
    ],
)
def test_broken_files_are_refused(train, options, edit, message):
    options.write_text(edit(options.read_text()))
    with pytest.raises(SystemExit, match=message):
        train()


def test_all_faults_are_named_at_once(train):
    hat = [f"network_g:{key}=3" for key in ("compress_ratio", "squeeze_factor", "conv_scale", "overlap_ratio")]
    others = "train:optim_g:lr=x", "logger:print_frq=1", "datasets:val:dataroot_gt=gone", "datasets:train:iters=[1]"
    with pytest.raises(SystemExit) as refusal:
        train(*hat, *others, "path:pretrain_network_g=gone.pth")
    heading, *faults = str(refusal.value).splitlines()
    expected = [
        "optim_g:lr",
        "'print_freq'",
        "per stage",
        "gone is not",
        "'compress_ratio'.*'overlap_ratio'",
        "gone.pth",
    ]
    assert heading.endswith("has 6 faults:") and "Did you mean 'mlp_ratio'" not in str(refusal.value)
    assert all(re.search(pattern, fault) for pattern, fault in zip(expected, faults, strict=True))


def test_a_wrong_type_hides_no_fault_of_its_section_and_causes_none(train):
    wrong_types = "datasets:train:gt_size=big", "train:ema_decay=slow", "val:val_freq=often"
    others = "datasets:train:prefetch_mode=cuda", "train:pixel_opt=~", "val:suffix=mine"
    with pytest.raises(SystemExit) as refusal:
        train(*STOCK, *wrong_types, *others)
    heading, *faults = str(refusal.value).splitlines()
    assert heading.endswith("has 6 faults:"), faults
    assert all(any(override.partition("=")[0] in fault for fault in faults) for override in (*wrong_types, *others))


def test_names_stay_as_typed_and_anchors_may_have_a_key_of_their_own(train, options, tmp_path):
    text = options.read_text().replace("name: run", "name: 1.10").replace("total_iter: 6", "total_iter: 010")
    options.write_text("rate: &rate 1e-3\n" + text.replace("0.001", "*rate"))
    train(*STOCK)
    assert (tmp_path / "experiments/1.10/models/net_g_10.pth").exists()
    assert read_option_file(options, ["name=007"])["name"] == "007"


def test_accents_reach_the_log_in_an_ascii_locale_and_are_refused_only_for_folders(train, tmp_path, monkeypatch):
    monkeypatch.setattr(io, "text_encoding", lambda encoding, *_: encoding or "ascii")
    monkeypatch.setattr(sys, "getfilesystemencoding", lambda: "ascii")
    assert "Logging error" not in train("datasets:train:name=données", "train:total_iter=1")
    assert "données" in next(tmp_path.glob("experiments/run/*.log")).read_text("utf-8")
    with pytest.raises(SystemExit, match="'validé' cannot name a folder in this locale; set PYTHONUTF8=1"):
        train("datasets:val:name=validé")


@pytest.mark.parametrize(("shuffle", "in_order"), [("true", False), ("false", True)])
def test_use_shuffle_is_obeyed(train_either, monkeypatch, shuffle, in_order):
    drawn, draw = [], SeededSamples.__getitem__
    monkeypatch.setattr(SeededSamples, "__getitem__", lambda self, one: (drawn.append(one[1]), draw(self, one))[1])
    train_either(f"datasets:train:use_shuffle={shuffle}", "val=~")
    assert sorted(drawn[:10]) == sorted([*range(5)] * 2) and (drawn[:10] == [*range(5)] * 2) == in_order


def test_a_file_without_a_partner_is_named(train, tmp_path):
    save(tmp_path / "data/lq/stray.png", photo(8, 8))
    with pytest.raises(SystemExit, match=r"data set pairs: .*stray\.png has no partner"):
        train()


def test_overrides_are_data_not_code(options):
    overrides = ["name=a=b #1", "network_g:depths=[1, 2]", "path:resume_state=none", "val:suffix=[print(1)]"]
    values = read_option_file(options, overrides)
    assert (values["name"], values["network_g"]["depths"]) == ("a=b #1", [1, 2])
    assert (values["path"]["resume_state"], values["val"]["suffix"]) == (None, ["print(1)"])


def small_data(values, folder):
    """Overrides of paths and sizes only. tests/ops/test_recomputing.py steps each network at its full depth."""
    network = values["network_g"]
    if len(network.get("depths", ())) > 1:
        yield f"network_g:depths={[1] * len(network['depths'])}"
    if network.get("num_blocks", 1) > 1:
        yield "network_g:num_blocks=1"
    roots = make_pairs(folder / "small", 1, 56, values["scale"])
    for phase, dataset in values["datasets"].items():
        yield from (f"datasets:{phase}:{key}={root}" for key, root in roots.items() if key in dataset)
        yield from [f"datasets:{phase}:io_backend:type=disk"] * ("io_backend" in dataset)
    if "train" in values["datasets"]:
        sizes = {"gt_size": 32, "batch_size_per_gpu": 1, "num_worker_per_gpu": 0}
        if "iters" in values["datasets"]["train"]:
            sizes |= {"iters": [1, 1], "gt_sizes": [16, 32], "mini_batch_sizes": [1, 1]}
        yield from (f"datasets:train:{key}={value}" for key, value in sizes.items())
        yield from ("train:total_iter=2", "logger:print_freq=1")


@pytest.mark.parametrize(
    "path",
    sorted(set(REPOSITORY.glob("options/*.yml")) - set(REPOSITORY.glob("options/*_test.yml"))),
    ids=lambda path: path.stem,
)
def test_every_recipe_trains_and_its_test_file_scores_the_result(mtsnet, tmp_path, path):
    values = read_option_file(path)
    mtsnet("train", "-opt", path, "--force_yml", "path:pretrain_network_g=~", *small_data(values, tmp_path))
    assert re.search(r"# psnr: \d", log_of(tmp_path, values["name"]))
    assert weights(tmp_path, values["name"]).isfinite().all()

    test_file = path.with_stem(f"{path.stem}_test")
    if test_file.exists():
        test_values = read_option_file(test_file)
        assert test_values["network_g"].items() <= values["network_g"].items()
        command = ["test", "-opt", test_file, "--force_yml", *small_data(test_values, tmp_path)]
        with pytest.raises(SystemExit, match="names no weights"):
            mtsnet(*command)
        mtsnet(*command, f"path:pretrain_network_g=experiments/{path.stem}/models/net_g_latest.pth")
        scores = [
            re.findall(r"# psnr: (\S+)", log)[-1]
            for log in (log_of(tmp_path, path.stem), log_of(tmp_path, test_file.stem, "results"))
        ]
        assert scores[0] == scores[1]


def test_weights_that_do_not_fit_are_refused(train, tmp_path):
    train()
    save_network(load_network(tmp_path / "experiments/run/models/net_g_latest.pth"), tmp_path / "a.safetensors")
    train("name=fits", "path:pretrain_network_g=a.safetensors")
    with pytest.raises(SystemExit, match=r"a\.safetensors.*is \[1, 3, 4\], not \[1, 3, 8\]"):
        train("name=wider", "path:pretrain_network_g=a.safetensors", "network_g:embed_dim=8")


SWINIR_FILE = """
name: swapped
model_type: SwinIRModel
scale: {scale}
num_gpu: 1
manual_seed: 0
datasets:
  train:
    name: DIV2K
    type: PairedImageDataset
    dataroot_gt: small/gt
    dataroot_lq: small/lq
    filename_tmpl: '{{}}'
    io_backend: {{type: disk}}
    gt_size: {gt_size}
    use_hflip: true
    use_rot: true
    num_worker_per_gpu: 0
    batch_size_per_gpu: 1
    use_shuffle: true
    dataset_enlarge_ratio: 1
    prefetch_mode: ~
  val:
    name: Set5
    type: PairedImageDataset
    dataroot_gt: small/gt
    dataroot_lq: small/lq
    io_backend: {{type: disk}}
network_g:
  type: MTSNet
  upscale: {scale}
  in_chans: 3
  img_size: 48
  window_size: 8
  img_range: 1.
  depths: [6, 6, 6, 6, 6, 6]
  embed_dim: 180
  num_heads: [6, 6, 6, 6, 6, 6]
  mlp_ratio: 2
  upsampler: 'pixelshuffle'
  resi_connection: '1conv'
path:
  pretrain_network_g: ~
  strict_load_g: true
  resume_state: ~
train:
  ema_decay: 0.999
  optim_g: {{type: Adam, lr: !!float 2e-4, weight_decay: 0, betas: [0.9, 0.99]}}
  scheduler: {{type: MultiStepLR, milestones: [250000, 400000, 450000, 475000], gamma: 0.5}}
  total_iter: 1
  warmup_iter: -1
  pixel_opt: {{type: L1Loss, loss_weight: 1.0, reduction: mean}}
val:
  val_freq: !!float 5e3
  save_img: false
  metrics:
    psnr: {{type: calculate_psnr, crop_border: {scale}, test_y_channel: false}}
logger:
  print_freq: 1
  save_checkpoint_freq: !!float 5e3
  use_tb_logger: true
  wandb: {{project: ~, resume_id: ~}}
dist_params: {{backend: nccl, port: 29500}}
"""
NARROW = {"embed_dim": 12, "depths": [1, 1], "num_heads": [6, 6]}


@pytest.mark.parametrize(
    ("scale", "changes"),
    [
        (2, {"depths": [1, 1], "num_heads": [6, 6]}),
        (4, NARROW),
        (3, NARROW | {"upsampler": "pixelshuffledirect"}),
        (4, NARROW | {"upsampler": "nearest+conv", "resi_connection": "3conv"}),
        (8, NARROW | {"drop_path_rate": 0.1, "ape": False, "use_checkpoint": True}),
        (1, NARROW | {"upsampler": "none", "in_chans": 1, "img_range": 255.0, "window_size": 7}),
    ],
)
def test_a_swinir_file_trains_with_only_the_name_swapped(mtsnet, tmp_path, scale, changes):
    make_pairs(tmp_path / "small", 1, 50 * scale, scale)
    values = yaml.safe_load(SWINIR_FILE.format(scale=scale, gt_size=48 * scale))
    values["network_g"] |= changes
    for dataset in values["datasets"].values() if changes.get("in_chans") else ():
        dataset["color"] = "y"
    (tmp_path / "swapped.yml").write_text(yaml.safe_dump(values))
    mtsnet("train", "-opt", "swapped.yml")
    assert re.search(r"# psnr: \d", log_of(tmp_path, "swapped"))
    network = load_network(tmp_path / "experiments/swapped/models/net_g_latest.pth")
    assert (network.upscale, network.img_range) == (scale, values["network_g"]["img_range"])


@pytest.mark.parametrize("network", ["MTSNet", "SwinIR"])
def test_swinirs_model_validates_without_a_window_size(train, network):
    swinir = "network_g={type: SwinIR, upscale: 1, img_size: 14, embed_dim: 6, depths: [1], num_heads: [1]}"
    assert "# psnr" in train(
        *STOCK, *[swinir] * (network == "SwinIR"), "datasets:train:gt_size=14", "train:total_iter=1"
    )


def test_layers_train_as_networks_too(train, tmp_path):
    for settings in (
        {"type": "MTS", "in_channels": 3, "out_channels": 3},
        {"type": "MHG", "channels": 3, "num_heads": 3},
    ):
        train(f"name={settings['type']}", f"network_g={settings}")
        loaded = load_network(tmp_path / f"experiments/{settings['type']}/models/net_g_latest.pth")
        assert type(loaded).__name__ == settings["type"] != TINY["type"]
