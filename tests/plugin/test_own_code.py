"""`imports`, and an option file that stands for its run."""

import re
import sys

import pytest
import torch

from mtsnet_arch import MTSNet, MTSUNet, load_network, save_network
from mtsnet_arch.data.images import read_picture
from mtsnet_arch.errors import InputError
from mtsnet_arch.integrations.quality import load_metric
from mtsnet_arch.plugin.options.faults import Faults
from mtsnet_arch.plugin.options.files import read_option_file, to_yaml
from mtsnet_arch.plugin.options.loading import load_options
from mtsnet_arch.plugin.trained import load_run
from tests.helpers import log_of, make_pairs, weights

NETWORK = """
    @ARCH_REGISTRY.register()
    class Mine(torch.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.down, self.up = torch.nn.Conv2d(3, width, 2, 2), torch.nn.ConvTranspose2d(width, 3, 2, 2)

        def forward(self, image):
            return image + self.up(self.down(image))
"""
THE_REST = """
    import my_arch  # a neighbour, which must not be run twice
    from basicsr.utils import get_root_logger

    logger = get_root_logger()  # which leaves BasicSR's own scripts without a log file

    @DATASET_REGISTRY.register()
    class Dimmed(DATASET_REGISTRY.get("MTSCleanDataset")):
        def __getitem__(self, index):
            sample = super().__getitem__(index)
            return sample | {"lq": sample["lq"] * self.opt["dimming"]}

    @LOSS_REGISTRY.register()
    def Seven():
        return type("Seven", (torch.nn.Module,), {"forward": lambda self, output, target: output.mean() * 0 + 7})()

    @METRIC_REGISTRY.register()
    def calculate_rows(img, img2, factor):
        return len(img) * factor
"""


def test_a_users_network_data_set_loss_and_metric_are_found_in_workers_too(train, own_file, tmp_path):
    own_file("code/my_arch.py", NETWORK)
    own_file("code/random.py", THE_REST)  # its name is taken
    train(
        "imports=[code/random.py, code/my_arch.py, json]",
        "network_g={type: Mine, width: 4}",
        *(f"datasets:train:{one}" for one in ("type=Dimmed", "dataroot_lq=~", "dimming=0.5", "num_worker_per_gpu=1")),
        "train:pixel_opt={type: Seven}",
        "val:metrics:rows={type: calculate_rows, factor: 2, better: lower}",
    )
    assert "l_pix: 7.0000e+00" in log_of(tmp_path) and "# rows: 64.0000" in log_of(tmp_path)
    assert sorted(path.name for path in (tmp_path / "code").iterdir()) == ["my_arch.py", "random.py"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, r"imports: \S+/mine\.py is not a Python file"),
        ("import absent_library", r"imports: \S+/mine\.py: No module named 'absent_library' .*mine\.py, line 3"),
        ("def broken(:", r"imports: \S+/mine\.py: invalid syntax \(mine\.py, line 3\)$"),
        (
            "@ARCH_REGISTRY.register()\nclass MTSNet: pass",
            r"mine\.py: it registers the arch 'MTSNet', and that name is",
        ),
    ],
)
def test_an_import_that_fails_gets_one_line_that_names_the_file(train, own_file, text, message):
    with pytest.raises(SystemExit, match=rf"^error: \S+run\.yml: .*{message}[^\n]*$"):
        train(own_file("mine.py", text) if text else "imports=mine.py")


def test_an_unknown_class_is_pointed_to_imports_unless_it_is_a_near_miss(train):
    with pytest.raises(SystemExit) as refusal:
        train("network_g={type: Mine}", "model_type=MTSNetModle", "train:optim_g:type=Lion")
    pointed = {fault.split()[1]: "under `imports`" in fault for fault in str(refusal.value).splitlines()[1:]}
    assert pointed == {"network_g:type": True, "model_type": False, "train:optim_g:type": False}


def test_a_network_that_fails_does_so_before_the_run_starts_and_shows_its_line(
    train, mtsnet, options, own_file, tmp_path
):
    overrides = (
        own_file("mine.py", NETWORK.replace("self.up(self.down(image))", "image.gone")),
        "network_g={type: Mine, width: 4}",
    )
    with pytest.raises(SystemExit, match=r"a step of .* fails: .*'gone' \(AttributeError at mine\.py, line 11\)"):
        train(*overrides)
    with pytest.raises(AttributeError):
        mtsnet("train", "-opt", options, "--debug", "--force_yml", *overrides)
    assert not list(tmp_path.glob("experiments/[!.]*"))


def test_beside_a_users_model_only_near_misses_and_our_own_keys_are_refused(train, own_file):
    model = """
        @MODEL_REGISTRY.register()
        class Clipping(MODEL_REGISTRY.get("SRModel")):
            def test(self):
                self.output = self.gt * self.opt["train"]["grad_clip"]
    """
    own = own_file("clipping.py", model), "model_type=Clipping", "train:grad_clip=1", "train:mixup=true"
    assert "# psnr: inf" in train(*own)
    with pytest.raises(SystemExit, match=r"2 faults:\n.*precision needs model_type: MTSNetModel.*\n.*'warmup_iter'"):
        train(*own, "train:precision=float16", "train:warmup_iters=2")


def test_an_option_file_gives_its_runs_best_or_latest_or_pretrained_network(
    train, options, own_file, tmp_path, monkeypatch
):
    own_file("mine.py", NETWORK)
    values = read_option_file(options, ["imports=[mine.py]", "network_g={type: Mine, width: 4}"])
    options.write_text(to_yaml(values))
    with pytest.raises(InputError, match=r"run\.yml: \S+models holds no checkpoint"):
        load_run(options)
    train("train:optim_g={type: SGD, lr: 0.01, maximize: true}")
    models = tmp_path / "experiments/run/models"
    run = load_run(options)
    assert (run.source, run.name, run.card["steps"]) == (f"{models}/net_g_best.pth [params_ema]", "run", 3)
    assert not run.network.training
    torch.testing.assert_close(run.network.state_dict(), torch.load(models / "net_g_3.pth")["params_ema"])

    (models / "net_g_best.pth").rename(tmp_path / "start.pth")
    monkeypatch.chdir(tmp_path / "data")
    assert load_run(tmp_path / "experiments/run/run.yml").card["steps"] == 6  # the filed copy works from anywhere
    options.write_text(to_yaml(values | {"path": {"pretrain_network_g": str(tmp_path / "start.pth")}}))
    assert "start.pth" in load_run(options).source
    options.write_text(options.read_text().replace("width: 4", "width: 5"))
    with pytest.raises(InputError, match=r"run\.yml: \S+start\.pth.*do not fit"):
        load_run(options)


def test_network_g_may_be_left_out_beside_one_of_our_files(train, score, tmp_path):
    save_network(
        MTSNet(4, [2], 2, window_sizes=[4], stem_window_sizes=[8], stem_terms=1, img_range=2), tmp_path / "a.st"
    )
    without = "network_g=~", "path:pretrain_network_g=a.st"
    trained = train(*without, "network_g:use_checkpoint=true")
    assert re.search(r"# psnr: \S+", trained)[0] in score(*without)
    assert (
        load_network(tmp_path / "experiments/run/models/net_g_6.pth").img_range == 2
        and weights(tmp_path).isfinite().all()
    )
    assert "use_checkpoint: True" in log_of(tmp_path)
    torch.save({"params": torch.nn.Conv2d(3, 3, 1).state_dict()}, tmp_path / "other.pth")
    with pytest.raises(SystemExit, match=r"network_g has no type.*other\.pth.*no network of this package"):
        train("network_g=~", "path:pretrain_network_g=other.pth")


def test_such_a_run_outlives_the_weights_that_it_began_from(train, tmp_path):
    """As when a release trains a shipped network anew."""
    start, small = tmp_path / "a.st", {"window_sizes": [4], "stem_window_sizes": [4], "stem_terms": 1}
    save_network(MTSNet(4, [1], **small), start)
    without = "network_g=~", "path:pretrain_network_g=a.st"
    train(*without)
    start.unlink()
    save_network(MTSUNet([2, 4], [1, 1], window_sizes=[2]), start)

    train(*without, "train:total_iter=8", resume=True)
    assert type(load_network(tmp_path / "experiments/run/models/net_g_8.pth")) is MTSNet
    branch = "name=branch", "path:resume_state=experiments/run/training_states/6.state", "train:total_iter=7"
    train(*without, *branch)
    assert type(load_network(tmp_path / "experiments/branch/models/net_g_latest.pth")) is MTSNet
    (tmp_path / "short.yml").write_text("{name: run, path: {pretrain_network_g: a.st}, train: {total_iter: 8}}")
    assert type(load_run(tmp_path / "short.yml").network) is MTSNet

    train(*without)
    assert type(load_network(tmp_path / "experiments/run/models/net_g_6.pth")) is MTSUNet


def test_validation_takes_the_extra_metrics_and_knows_which_way_is_better(train_either, tmp_path):
    pytest.importorskip("torchmetrics")
    roots = [f"datasets:val:{key}={root}" for key, root in make_pairs(tmp_path / "large", 1, 192).items()]
    metrics = (
        "val:metrics={niqe: {type: calculate_niqe, crop_border: 0}, vif: {type: calculate_vif, test_y_channel: true}}"
    )
    log = train_either(*roots, metrics, "val:save_img=true", "train:total_iter=1")
    files = "experiments/run/visualization/held/0_1.png", "large/gt/0.png"
    expected = load_metric("vif")(*(read_picture(tmp_path / file).pixels for file in files), 0, True)
    assert f"# vif: {expected:.4f}" in log
    record = torch.load(tmp_path / "experiments/run/models/net_g_best.pth")["best"]["held"]
    assert (record["niqe"]["better"], record["vif"]["better"]) == ("lower", "higher") and record["niqe"]["val"] > 0


def test_lpips_counts_as_lower_and_gives_way_to_a_users_own(train, options, own_file):
    lpips = "val:metrics:psnr={type: calculate_lpips}"
    assert load_options(options, [lpips], True, Faults(options)).val.metrics["psnr"].better == "lower"
    own = own_file("mine.py", "@METRIC_REGISTRY.register()\ndef calculate_lpips(img, img2): return 0.25")
    assert "# psnr: 0.2500" in train(own, lpips, "train:total_iter=1")


def test_a_metric_whose_extra_is_missing_is_refused_before_the_first_step(train, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchmetrics.image", None)
    with pytest.raises(SystemExit, match=r"is not installed.*metrics"):
        train("val:metrics:ms={type: calculate_ms_ssim}")
    assert not (tmp_path / "experiments/run").exists()
