import pytest

from mtsnet_arch.data.pairing import ImageSet
from mtsnet_arch.errors import InputError
from tests.helpers import photo, save


def paired(root, files, gt="gt", lq="lq", template="{}"):
    for file in files:
        save(root / file, photo(2, 2))
    images = ImageSet(root / gt, root / lq, template)
    return sorted((pair.gt, pair.lq) for pair in images.pairs)


@pytest.mark.parametrize(
    ("clean", "degraded"),
    [
        ("{}.png", "{}.jpg"),
        ("{}_gt.png", "{}_lq.png"),
        ("{}.png", "{}x2.png"),
        ("norain-{}.png", "rain-{}.png"),
        ("img_{}_HR.png", "img_{}_LR.png"),
        ("caf\u00e9/{}.png", "cafe\u0301/{}.png"),
    ],
)
def test_names_pair_by_rule_not_by_order(tmp_path, clean, degraded):
    names = [(clean.format(number), degraded.format(number)) for number in (1, 10, 2)]
    files = [f"{side}/{name}" for pair in names for side, name in zip(("gt", "lq"), pair, strict=True)]
    assert paired(tmp_path, files) == sorted((gt[:-4], lq[:-4]) for gt, lq in names)


@pytest.mark.parametrize(("clean", "degraded"), [("1_gt", "1_lq"), ("target/norain-1", "input/norain-1")])
def test_one_folder_can_hold_both_sides(tmp_path, clean, degraded):
    assert paired(tmp_path, [f"{clean}.png", f"{degraded}.png"], ".", ".") == [(clean, degraded)]


def test_a_template_picks_among_scales(tmp_path):
    assert paired(tmp_path, ["gt/a.png", "lq/a-half.png", "lq/a-third.png"], template="{}-half") == [("a", "a-half")]


@pytest.mark.parametrize(
    ("files", "roots", "message"),
    [
        (["gt/1.png", "gt/2.png", "lq/1.png", "lq/3.png"], ("gt", "lq"), r"2\.png has no partner"),
        (["gt/1.png", "lq/1x2.png", "lq/1x4.png"], ("gt", "lq"), "same partner"),
        (["1.png", "2.png"], (".", "."), "does not say which"),
    ],
)
def test_doubtful_pairs_are_refused(tmp_path, files, roots, message):
    with pytest.raises(InputError, match=message):
        paired(tmp_path, files, *roots)
