from pathlib import Path

import pytest

from mmadashift.errors import InputError
from mmadashift.files import free_name, replacing, write_text, writing


def test_our_own_file_is_replaced_until_somebody_edits_it():
    file = Path("out/a.txt")
    for text in ("first", "second"):
        write_text(file, text)
    assert (file.read_text(), free_name(file)) == ("second", file)
    file.write_text("second, with a remark")
    with pytest.raises(InputError, match=r"out/a\.txt would be overwritten"):
        write_text(file, "third")
    assert (file.read_text(), free_name(file)) == ("second, with a remark", Path("out/a-2.txt"))


def test_a_moved_folder_stays_ours():
    write_text(Path("out/a.txt"), "first")
    write_text(Path("out").rename("moved") / "a.txt", "second")
    assert Path("moved/a.txt").read_text() == "second"


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else():
    write_text(Path("a.txt"), "whole")
    before = sorted(Path().iterdir())
    with pytest.raises(InputError, match="No space"), writing(Path("a.txt")) as partial:
        partial.write_text("ha")
        raise OSError(28, "No space left on device")
    assert (Path("a.txt").read_text(), sorted(Path().iterdir())) == ("whole", before)


def test_two_writers_of_one_file_do_not_mix():
    with replacing(Path("a")) as first:
        first.write_text("first")
        with replacing(Path("a")) as second:
            second.write_text("second")
    assert Path("a").read_text() == "first"
