"""docs/own_network.md, as it stands."""

import re
import shlex

import pytest

from tests.helpers import REPOSITORY, photo, save


def test_the_worked_example(mtsnet, tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (REPOSITORY / "docs/own_network.md").read_text(), re.DOTALL))
    (tmp_path / "my_arch.py").write_text(blocks["python"])
    (tmp_path / "half.yml").write_text(blocks["yaml"].replace("total_iter: 2000", "total_iter: 40"))
    for seed, name in enumerate(("train/a", "train/b", "train/c", "train/d", "val/e")):
        save(tmp_path / f"datasets/quickstart/{name}.png", photo(65, 71, seed))
    *commands, to_onnx = (shlex.split(line)[1:] for line in blocks["bash"].splitlines())
    printed = {command[0]: mtsnet(*command) for command in commands}

    validated = float(re.findall(r"# psnr: ([\d.]+)", printed["train"])[-1])
    psnr, parameters, gmacs = re.search(
        r"\nhalf +val, sigma 25 +(\S+) +\S+ +(\S+) +(\S+)", printed["evaluate"]
    ).groups()
    assert float(psnr) == pytest.approx(validated, abs=0.001) and validated > 22  # the noisy photo scores 20.2
    # For each of 128x128 pixels: two convolutions, and twice an MTS layer and a gate.
    macs = 128**2 * (2 * 12 * 24 * 9 + 2 * (24 * (2 * 4 + 24 + 2 * 16 + 24) + 96 * (12 + 9)))
    assert (parameters, gmacs) == ("12,836", f"{macs / 1e9:.2f}")
    assert len(list((tmp_path / "report").iterdir())) == 5 and (tmp_path / "restored/e.png").exists()
    for line in ("network: +'HalfNet'", "task: +denoising at sigma 25", "data: +photos", "steps: +40", "licence: +CC0"):
        assert re.search(line, printed["info"])
    assert f"held_out psnr {validated:.4f}" in printed["info"]

    with pytest.raises(SystemExit, match=r"half\.safetensors.*option file that imports it"):
        mtsnet("restore", "datasets/quickstart/val", "-w", "half.safetensors", "-o", "shared")
    (tmp_path / "shared.yml").write_text(
        "{imports: [my_arch.py], network_g: {type: HalfNet}, path: {pretrain_network_g: half.safetensors}}"
    )
    mtsnet("restore", "datasets/quickstart/val", "-w", "shared.yml", "-o", "shared")
    assert (tmp_path / "shared/e.png").read_bytes() == (tmp_path / "restored/e.png").read_bytes()

    pytest.importorskip("onnxruntime")
    assert "differs from PyTorch by at most" in mtsnet(*to_onnx)
