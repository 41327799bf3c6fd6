import pytest

from polystain.datasets.layout import read_dataset, read_rgb
from polystain_models.errors import PolystainError
from tests.data import reference


def test_only_a_name_on_both_sides_is_a_pair(tmp_path):
    for name in (
        "trainA/1.png",
        "trainB/1.JPG",
        "trainA/2.png",
        "trainB/3.png",
        "trainA/._1.png",
        "testA/4.png",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (found,) = read_dataset(tmp_path)
    assert {patch.name: patch.paired for patch in found.train} == {"1": True, "2": False, "3": False}
    assert [patch.name for patch in found.val] == ["4"]


def test_a_folder_without_patches_is_refused(tmp_path):
    with pytest.raises(PolystainError, match="no trainA"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(("name", "pairs", "side_px"), [("mist", 8, 1024), ("bci", 153, 512)])
def test_public_sets_are_read_as_they_come(name, pairs, side_px):
    (found,) = read_dataset(reference(name))
    assert found.name == "HER2"
    assert sum(patch.paired for patch in found.train + found.val) == pairs
    assert read_rgb(found.val[0].stained).shape == (side_px, side_px, 3)
