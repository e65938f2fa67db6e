from pathlib import Path

import pytest

from mmadashift import KITTIMaterialsDataset
from mmadashift.errors import InputError

from ..tiny import write_kitti


@pytest.fixture
def root(tmp_path):
    write_kitti(tmp_path)
    return tmp_path


def ids_of(root, **options):
    dataset = KITTIMaterialsDataset(data_root=str(root), **options)
    return [int(Path(dataset[index]["img_path"]).stem) for index in range(len(dataset))]


def test_both_splits(root):
    assert ids_of(root) == [0, 1, 2, 3]
    assert ids_of(root, test_mode=True) == [4, 5]
    assert ids_of(root, split=2) == [2, 3, 4, 5]
    assert ids_of(root, split=2, test_mode=True) == [0, 1]
    with pytest.raises(InputError, match="splits 1 and 2"):
        ids_of(root, split=3)


def test_classes_and_palette(root):
    meta = KITTIMaterialsDataset(data_root=str(root)).metainfo
    assert len(set(meta["classes"])) == len({tuple(colour) for colour in meta["palette"]}) == 20
    assert (meta["classes"][0], meta["palette"][0]) == ("asphalt", [44, 160, 44])
    assert (meta["classes"][19], meta["palette"][19]) == ("sky", [99, 121, 57])
    assert not meta["reduce_zero_label"]


def test_a_list_saved_on_windows(root):
    (root / "list_folder1/train.txt").write_bytes(b"\xef\xbb\xbf000000 \r\n\r\n000003\r\n\r\n")
    assert ids_of(root) == [0, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\n", "lists no images"), (b"000009", "000009.png"), ("0".encode("utf-16"), "not UTF-8")],
)
def test_a_bad_list_is_named(root, content, message):
    (root / "list_folder1/train.txt").write_bytes(content)
    with pytest.raises(InputError, match=rf"train\.txt.*{message}"):
        ids_of(root)
