import csv
import io
import json

import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt
from PIL import Image

from mtsnet_arch import MTSNet, VanillaCNN, save_network
from mtsnet_arch.data.pairing import ImageSet
from mtsnet_arch.inference.comparing import naming
from mtsnet_arch.inference.comparing.results import Case, Comparison, Contender
from mtsnet_arch.inference.metrics import USUAL
from mtsnet_arch.inference.tables import Column, as_csv, as_latex, as_markdown
from mtsnet_arch.networks import as_network
from tests.helpers import make_pairs, photo, save

NAMES = ["=1+1", "a|b *c* <i>d</i> [e](f) `g` &amp; ~~h~~ \\", r"_50% $\bad{x}$ #1^2"]


def parse(output):
    return json.JSONDecoder().raw_decode(output)[0]


@pytest.fixture
def two_by_two(tmp_path, identity):
    save_network(VanillaCNN(4, 0), tmp_path / "cnn.safetensors")
    make_pairs(tmp_path / "first", 2), make_pairs(tmp_path / "second", 1, side=24)
    return "-w", identity, "-w", "cnn.safetensors", "--gt", "first/gt", "--gt", "second/gt"


def test_every_network_is_scored_on_every_set_at_every_sigma(mtsnet, two_by_two):
    results = parse(mtsnet("evaluate", *two_by_two, "--sigma", 15, "--sigma", 25, "--json"))["results"]
    assert [(one["set"], one["sigma"], one["network"]) for one in results] == [
        (name, sigma, network) for name in ("first", "second") for sigma in (15, 25) for network in ("identity", "cnn")
    ]
    for one in results:
        options = "-w", f"{one['network']}.safetensors", "--gt", f"{one['set']}/gt", "--sigma", one["sigma"]
        assert parse(mtsnet("evaluate", *options, "--json")) | {"seconds": 0} == one | {"seconds": 0}
    assert (results[1]["parameters"], results[1]["macs"]) == (2 * 108 + 7, 2 * 108 * 256**2) and results[1][
        "seconds"
    ] > 0
    table = mtsnet("evaluate", *two_by_two, "--sigma", 15, "--sigma", 25).splitlines()
    assert table[0].split() == ["network", "set", "psnr", "ssim", "parameters", "GMACs", "ms"]
    assert table[8].split()[:7] == ["cnn", "second,", "sigma", "25", f"{one['psnr']:.3f}", f"{one['ssim']:.4f}", "223"]


def test_one_clean_set_serves_several_degraded_ones(mtsnet, identity, tmp_path):
    make_pairs(tmp_path / "dark", 1)
    results = parse(
        mtsnet("evaluate", "-w", identity, "--gt", "dark/gt", "--lq", "dark/lq", "--lq", "dark/gt/../lq", "--json")
    )
    assert [one["set"] for one in results["results"]] == ["dark/lq", "dark/gt/../lq"]


def test_the_report(mtsnet, two_by_two, tmp_path):
    command = "evaluate", *two_by_two, "--lq", "first/lq", "--lq", "second/lq", "--report", "report"
    results = parse(mtsnet(*command, "--name", NAMES[0], "--name", NAMES[2], "--json"))["results"]
    rows = list(csv.DictReader(io.StringIO((tmp_path / "report/scores.csv").read_text("utf-8-sig"))))
    assert [float(row["psnr"]) for row in rows] == [image["psnr"] for one in results for image in one["images"]]
    assert (rows[0]["network"], rows[0]["set"], rows[0]["image"]) == ("'=1+1", "first", "'0")
    best, worst = sorted((f"{one['psnr']:.3f}" for one in results[:2]), key=float, reverse=True)
    markdown, latex = ((tmp_path / f"report/table.{suffix}").read_text() for suffix in ("md", "tex"))
    assert f"| **{best}** |" in markdown and f"| {worst} |" in markdown and "first, PSNR" in markdown
    assert rf"& \textbf{{{best}}} &" in latex and r"\multicolumn{2}{c}{second}" in latex
    assert all(np.std(Image.open(tmp_path / f"report/{name}.png")) > 10 for name in ("crops", "score_against_time"))
    with pytest.raises(SystemExit, match=r"scores\.csv exists"):
        mtsnet(*command)


def test_crops_show_one_place_the_targets_most_detailed(tmp_path):
    pixels = np.full((240, 300, 3), 128, np.uint8)
    pixels[120:216, 30:126] = photo(96, 96)
    save(tmp_path / "a.png", pixels)
    contender = Contender("nearest", as_network(torch.nn.Upsample(scale_factor=2)))
    (result,) = Comparison([contender], [Case("set", ImageSet(tmp_path), None)], USUAL).run(lambda _: iter)
    (crop,) = result.crops
    left, top, width, height = map(int, crop.box)
    assert abs(left - 30) <= 2 and abs(top - 120) <= 2 and (width, height) == (96, 96)
    assert np.array_equal(crop.target, pixels[top : top + 96, left : left + 96])
    assert np.array_equal(crop.output[::2, ::2], crop.degraded)
    assert np.abs(crop.output.astype(int) - crop.target).mean() < 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--lq", "first/lq"], "one --lq for each --gt"),
        (["--sigma", 5, "--name", "one"], "a different one for each"),
        (["--sigma", "inf"], "finite"),
        (["--sigma", 5, "--metric", "lpisp"], "Did you mean 'lpips'"),
        (["--sigma", 5, "-w", "double.safetensors"], "identity .* and double .*bicubic x2.* scored differently"),
    ],
)
def test_an_unclear_comparison_is_refused_before_it_starts(mtsnet, two_by_two, tmp_path, options, message):
    double = MTSNet(4, [1], upscale=2, upsampler="pixelshuffledirect", window_sizes=[4], stem_window_sizes=[4])
    save_network(double, tmp_path / "double.safetensors")
    with pytest.raises(SystemExit, match=message):
        mtsnet("evaluate", *two_by_two, *options, "--report", "report")
    assert not (tmp_path / "report").exists()


def test_labels_tell_runs_and_sets_apart():
    weights = ["experiments/a/models/net_g_best.pth", "b.yml", "x/c.pth", "y/c.pth", "denoise"]
    assert naming.distinct_labels(weights, naming.weights_label) == [
        "a/net_g_best",
        "b",
        "x/c.pth",
        "y/c.pth",
        "denoise",
    ]
    assert naming.distinct_labels(["/d/Set5/HR", "/d/GoPro/gt.lmdb"], naming.set_label) == ["Set5", "GoPro"]


def test_names_stay_text_in_a_spreadsheet():
    changed = ["=1+1", "+a", "-a", "@SUM(A1)", " =1", "\t=1", "0801", "1e5", "3-4", "Mar1", "TRUE", "'a"]
    kept = ["kodim01", "Set5", 'a,"b"\nc', "雨", "a=b"]
    content = as_csv(["name", "value"], [[name, -1.5] for name in changed + kept]).decode("utf-8-sig")
    assert list(csv.reader(io.StringIO(content)))[1:] == [[name, "-1.5"] for name in [f"'{n}" for n in changed] + kept]


def test_names_stay_text_in_markdown_and_latex():
    columns = [Column("", "network", NAMES), Column(NAMES[1], "PSNR", ["1", "2", "3"])]
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(as_markdown(columns, []))
    cells = [[(part.type, part.content) for part in token.children] for token in tokens if token.type == "inline"]
    assert cells[1:3] + cells[4::2] == [[("text", name)] for name in [f"{NAMES[1]}, PSNR", *NAMES]]
    assert r"\_50\% \$\textbackslash{}bad\{x\}\$ \#1\textasciicircum{}2 & 3 \\" in as_latex(columns, [])
