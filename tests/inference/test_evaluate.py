import json
import shutil

import numpy as np
import pytest
from basicsr.metrics import calculate_psnr, calculate_ssim

from mtsnet_arch.inference import metrics
from tests.helpers import make_pairs, photo, save


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("border", "y_channel"), [(0, False), (3, True)])
def test_metrics_are_basicsrs(channels, border, y_channel):
    images = [
        photo(30, 41)[..., :channels],
        (photo(30, 41) * 0.9 + photo(30, 41, 1) * 0.1).astype(np.uint8)[..., :channels],
    ]
    for ours, theirs in ((metrics.psnr, calculate_psnr), (metrics.ssim, calculate_ssim)):
        expected = theirs(*(image[..., ::-1] for image in images), border, test_y_channel=y_channel)
        assert ours(*images, border, y_channel) == pytest.approx(expected, rel=1e-6)


def test_the_protocol_is_printed_with_every_score(mtsnet, identity, tmp_path):
    make_pairs(tmp_path, 2)
    command = "evaluate", "-w", identity, "--gt", "gt", "--lq", "lq"
    assert "protocol: paired images; output rounded to 8 bits; RGB" in mtsnet(*command)
    report = parse(mtsnet(*command, "--y", "--json"))
    clean = photo(32, 40, 1)[..., ::-1]
    assert "Y of BT.601" in report["protocol"]
    assert report["images"][1]["psnr"] == pytest.approx(calculate_psnr(clean // 2, clean, 0, test_y_channel=True))
    assert report["ssim"] == pytest.approx(np.mean([image["ssim"] for image in report["images"]]))


def parse(output):
    return json.JSONDecoder(parse_constant=pytest.fail).raw_decode(output)[0]


def test_a_perfect_score_is_still_json(mtsnet, identity, tmp_path):
    save(tmp_path / "gt/[bold]a.png", photo(16, 16))
    command = "evaluate", "-w", identity, "--gt", "gt", "--sigma", 0
    assert parse(mtsnet(*command, "--json"))["psnr"] is None
    assert "[bold]a" in mtsnet(*command)


@pytest.mark.parametrize(("options", "message"), [([], "give --sigma"), (["--sigma", 5, "--lq", "lq"], "not both")])
def test_an_unclear_protocol_is_refused(mtsnet, identity, tmp_path, options, message):
    make_pairs(tmp_path, 1)
    with pytest.raises(SystemExit, match=message):
        mtsnet("evaluate", "-w", identity, "--gt", "gt", *options)


@pytest.mark.parametrize(
    ("weights", "data", "options", "each"),
    [
        ("mts_denoising_sigma25_nb1", "Kodak24", ["--sigma", 25], [29.6339]),
        ("tinymtsnet_denoising_l4", "Kodak24", ["--sigma", 25], [29.3292]),
        ("tinycnnnet_denoising_l4", "Kodak24", ["--sigma", 25], [29.1506]),
        ("tinymtsnet_deraining_l4", "Rain100L_sample", ["--y"], [30.5753, 30.1405]),
        ("tinymtsnet_deblurring_l4", "GoPro_sample", [], [26.028]),
    ],
)
def test_the_first_images_score_as_under_the_plain_reference(mtsnet, shared, tmp_path, weights, data, options, each):
    sides = {"gt": ""} if "--sigma" in options else {"gt": "target", "lq": "input"}
    for side, folder in sides.items():
        (tmp_path / side).mkdir()
        for path in sorted((shared / "data" / data / folder).iterdir())[: len(each)]:
            shutil.copy(path, tmp_path / side)
    folders = [f"--{side}={side}" for side in sides]
    report = parse(mtsnet("evaluate", "-w", shared / f"weights/{weights}.pth", *folders, *options, "--json"))
    assert [image["psnr"] for image in report["images"]] == pytest.approx(each, abs=0.001)
    assert report["psnr"] == pytest.approx(np.mean(each), abs=0.001)
