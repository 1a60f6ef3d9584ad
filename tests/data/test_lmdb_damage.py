"""LMDB has no checksums of its own, and an uncompressed image has none either."""

import re
import shutil

import numpy as np
import pytest
from basicsr.data.paired_image_dataset import PairedImageDataset

from mtsnet_arch.data.lmdb_index import LmdbIndex
from mtsnet_arch.data.pairing import ImageSet
from mtsnet_arch.data.prepare import Recipe, prepare
from mtsnet_arch.data.stores import open_store
from mtsnet_arch.errors import InputError
from tests.helpers import make_pairs, photo

PAGE = 4096


@pytest.fixture(params=[True, False], ids=["compressed", "uncompressed"])
def prepared(tmp_path, request):
    make_pairs(tmp_path, 3, 48)
    prepare([tmp_path / "gt"], [tmp_path / "lq"], tmp_path / "out", Recipe(compress=request.param))
    return tmp_path / "out"


def test_no_zeroed_page_gives_other_pixels(prepared, tmp_path):
    content, named = (prepared / "gt.lmdb/data.mdb").read_bytes(), set()
    for start in range(0, len(content), PAGE):
        copy = shutil.copytree(prepared / "gt.lmdb", tmp_path / f"{start}.lmdb")
        (copy / "data.mdb").write_bytes(content[:start] + bytes(PAGE) + content[start + PAGE :])
        try:
            store = open_store(copy)
            for name in store.names():
                assert np.array_equal(store.read(name), photo(48, 56, int(name)))
        except InputError as error:
            assert copy.name in str(error)
            named.update(re.findall(r"(\d)\.png is damaged", str(error)))
    assert named == {"0", "1", "2"}


def test_basicsr_reads_it_and_its_bytes_can_be_checked(prepared):
    roots = {f"dataroot_{side}": str(prepared / f"{side}.lmdb") for side in ("gt", "lq")}
    dataset = PairedImageDataset({"phase": "val", "scale": 1, "io_backend": {"type": "lmdb"}, **roots})
    assert np.array_equal((dataset[1]["gt"] * 255).round().permute(1, 2, 0), photo(48, 56, 1))
    index, content = LmdbIndex(prepared / "gt.lmdb"), dataset.file_client.get("1", "gt")
    index.verify("1", content)
    for wrong in (content[:-1] + bytes([content[-1] ^ 1]), None):
        with pytest.raises(InputError, match=r"gt\.lmdb/1\.png is damaged"):
            index.verify("1", wrong)


def test_unreadable_headers_are_tolerated_up_to_a_number(tmp_path):
    make_pairs(tmp_path)
    for name in ("gt/1.png", "lq/3.png"):
        (tmp_path / name).write_bytes(b"")
    images = ImageSet(tmp_path / "gt", tmp_path / "lq")
    images.check_sizes(1, tolerated=2)
    with pytest.raises(InputError, match=r"3\.png"):
        images.check_sizes(1, tolerated=1)
