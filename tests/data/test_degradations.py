import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtsnet_arch.data.degradations import Degradation, Patches, parse_steps
from mtsnet_arch.data.planes import from_planes, luma, to_planes
from mtsnet_arch.errors import InputError
from tests.helpers import photo

NOISE, JPEG = {"type": "gaussian_noise", "sigma": 20}, {"type": "jpeg", "quality": 20}
CAMERA = {"type": "camera_noise", "sigma": 6, "luma_smoothing": 0, "chroma_smoothing": 0, "sharpening": 0}
EVERY_KIND = [
    NOISE,
    JPEG | {"quality": [1, 100], "shift_probability": 0.5, "full_chroma_probability": 0.5},
    {"type": "benchmark_noise", "sigma": 5},
    {"type": "camera_noise", "sigma": [0.1, 200], "grain": [1, 8]},
    {"type": "blur", "sigma": [0.3, 50]},
    {"type": "resize", "factor": [0.5, 2]},
    {"type": "recolour", "gain": [0.1, 5], "gamma": [0.1, 10], "tint": [0.5, 2], "shuffle_probability": 0.5},
    {"type": "weave", "period": [2, 100], "contrast": [0.1, 1]},
    {"type": "quantise"},
]
GREY = np.full((64, 64, 3), 118, np.uint8)


def patches(steps, pixels, count=1, size=64):
    degradation, rng = Degradation(parse_steps(steps), channels=3), np.random.default_rng(0)
    return [degradation.patch(pixels, None, Patches(size, False, False), rng) for _ in range(count)]


def noise_of(step, pixels=GREY):
    return np.array([degraded - clean for clean, degraded in patches([step], pixels, 8)]) * 255


def correlation(noise, distance):
    return (noise[..., distance:] * noise[..., :-distance]).mean() / noise.var()


@pytest.mark.parametrize("step", EVERY_KIND, ids=lambda step: step["type"])
@given(
    st.integers(1, 30), st.integers(1, 30), st.sampled_from([1, 3]), st.integers(1, 2), st.booleans(), st.integers(0)
)
def test_any_image_gives_a_whole_finite_patch_that_its_seed_decides(step, height, width, channels, scale, target, seed):
    pixels = photo(32, 32)[: height * scale, : width * scale, : 3 if seed % 2 else 1]
    degradation = Degradation(parse_steps([step | {"target": target}, step]), scale, channels)
    first, second = (
        degradation.patch(pixels, None, Patches(12, grey_probability=0.5), np.random.default_rng(seed)) for _ in "12"
    )
    assert [side.shape for side in first] == [(channels, 12, 12), (channels, 12 // scale, 12 // scale)]
    assert all(side.dtype == np.float32 and np.isfinite(side).all() for side in first)
    assert all(map(np.array_equal, first, second))


@pytest.mark.parametrize("step", EVERY_KIND[:-1], ids=lambda step: step["type"])
def test_a_step_changes_the_target_only_if_asked(step):
    pixels = photo(64, 64)
    ((clean, degraded),) = patches([step], pixels)
    assert np.array_equal(clean, to_planes(pixels)) and not np.array_equal(clean, degraded)
    ((clean, degraded),) = patches([step | {"target": True}], pixels)
    assert np.array_equal(clean, degraded) and not np.array_equal(clean, to_planes(pixels))


@pytest.mark.parametrize("factor", [0.5, 2])
def test_a_resized_target_is_cut_to_fill_the_patch(factor):
    ramp = np.tile(np.arange(0, 256, 2, dtype=np.uint8)[None, :, None], (128, 1, 3))
    for clean, _ in patches([{"type": "resize", "target": True, "factor": factor}], ramp, 4, 32):
        assert np.diff(clean[..., 3:-3] * 255) == pytest.approx(2 / factor, abs=1.01)
        assert np.diff(clean[..., 3:-3] * 255).mean() == pytest.approx(2 / factor, rel=0.05)


def test_a_weave_has_its_period_and_keeps_the_brightness():
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(64)] * 2))
    for pattern in noise_of({"type": "weave", "period": 5, "contrast": 0.5})[:, 0]:
        assert frequencies.flat[np.abs(np.fft.fft2(pattern)).argmax()] == pytest.approx(1 / 5, abs=0.03)
        assert abs(pattern.mean()) < 2 and 20 < np.abs(pattern).max() <= 0.5 * 118


def test_weights_and_probabilities_are_kept():
    choices = [{"weight": 3, "steps": [NOISE | {"probability": 0.5}]}, {"steps": []}]
    drawn = patches([{"type": "one_of", "choices": choices}], GREY, 600, 2)
    assert np.mean([not np.array_equal(*pair) for pair in drawn]) == pytest.approx(0.375, abs=0.05)


@pytest.mark.parametrize("channels", [1, 3])
def test_jpeg_is_opencvs(channels):
    pixels = photo(37, 50)[..., :channels]
    content = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 20])[1]
    expected = np.atleast_3d(cv2.imdecode(content, cv2.IMREAD_UNCHANGED))[..., ::-1]
    assert np.array_equal(from_planes(Degradation(parse_steps([JPEG])).whole(pixels)[1]), expected)


@pytest.mark.parametrize(("shift", "phases"), [(0, {7}), (1, set(range(8)))])
def test_a_shift_moves_jpegs_blocks(shift, phases):
    ramp = np.tile(np.arange(0, 195, 3, dtype=np.uint8)[None, :, None], (65, 1, 3))
    drawn = patches([JPEG | {"quality": 1, "shift_probability": shift}], ramp, 40, 65)
    assert {np.abs(np.diff(degraded[0, 32])).reshape(8, 8).sum(0).argmax() for _, degraded in drawn} == phases


def test_camera_noise_has_its_stated_level_and_follows_the_light():
    plain = CAMERA | {"chroma_strength": 1}
    assert 4 < noise_of(plain)[:, 1].std() < 9
    assert noise_of(plain | {"sigma": 3}).std() == pytest.approx(noise_of(plain).std() / 2, rel=0.03)
    assert noise_of(plain, GREY + 110).std() < 0.9 * noise_of(plain).std()
    assert abs(noise_of(plain).mean()) < 0.5


def test_smoothing_and_grain_make_camera_noise_coarse():
    def parts(**settings):
        noise = noise_of(CAMERA | settings).swapaxes(0, 1)
        return correlation(luma(noise), 1), correlation(noise - luma(noise), 4)

    assert parts()[0] < 0.5 and parts()[1] < 0.1
    assert parts(luma_smoothing=1)[0] > 0.55
    assert parts(chroma_smoothing=3)[1] > 0.4
    assert parts(grain=2)[0] > 0.65


def test_a_whole_image_is_degraded_alike_every_time_and_unlike_another():
    degradation = Degradation(parse_steps([NOISE]))
    first, again, other = (degradation.whole(one)[1] - to_planes(one) for one in (GREY, GREY.copy(), GREY + 1))
    assert np.array_equal(first, again) and not np.allclose(first, other, atol=0.01)


def test_noise_jpeg_and_reduction_need_neither_opencv_nor_torch():
    code = f"""import sys, numpy; from mtsnet_arch.data.degradations import *
Degradation(parse_steps({[NOISE, JPEG]}), 2).whole(numpy.zeros((8, 8, 3), "uint8"))
assert not {{"cv2", "torch"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


def one_of(*steps, **settings):
    return {"type": "one_of", "choices": [{"steps": []}, {"steps": list(steps), **settings}]}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (JPEG, "degradations should be a list"),
        (["jpeg"], "degradations:1 should be a section"),
        ([{"quality": 5}], "degradations:1:type is missing. Choose from .*'jpeg'"),
        ([NOISE, {"type": "jpg"}], "degradations:2:type cannot be 'jpg'. Did you mean 'jpeg'"),
        ([{"type": "jpeg"}], "degradations:1:quality is missing"),
        ([{"type": "jpeg", "qualty": 5}], "Did you mean 'quality'"),
        ([JPEG | {"quality": [90, 10]}], "from 1 to 100, with the lower end first"),
        ([JPEG | {"quality": float("nan")}], "from 1 to 100"),
        ([JPEG | {"quality": [1, 2, 3]}], r"a number, or \[low, high\]"),
        ([JPEG | {"quality": True}], "a number"),
        ([JPEG | {"probability": 50}], "probability: .* less than or equal to 1, got 50"),
        ([one_of(JPEG, weight=-1)], "degradations:1:choices:2:weight"),
        ([one_of(JPEG | {"quality": 0})], "degradations:1:choices:2:steps:1:quality"),
        ([{"type": "one_of", "choices": []}], "at least 1"),
        ([one_of(JPEG), NOISE | {"target": True}], "degradations:2 would make a degraded image the target"),
        ([one_of(JPEG) | {"target": True}], "belongs on the steps inside"),
        ([one_of({"type": "resize", "target": True, "factor": 0.25})] * 2, "limit of 8 times"),
        ([one_of(JPEG)] * 51, "limit of 200"),
    ],
)
def test_faults_name_their_place_and_cure(steps, message):
    with pytest.raises(InputError, match=message):
        parse_steps(steps)
