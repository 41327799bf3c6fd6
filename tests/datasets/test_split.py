import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from polystain.datasets.split import Cut, split_cases, split_regions
from polystain.geometry import Region

CASES = st.dictionaries(
    st.sampled_from("ABCD"), st.sets(st.sampled_from("123456789"), min_size=1), min_size=1
)


@given(CASES)
def test_every_stain_split_by_case_has_cases_on_both_sides(cases):
    striped, held = split_cases(cases, by_region=False)
    for stain, own in cases.items():
        assert not own & held if stain in striped else own & held and own - held


def test_a_stain_with_one_case_does_not_stripe_the_others():
    striped, held = split_cases({"PAS": set("0123456789"), "Jones": {"0"}}, by_region=False)
    assert (striped, len(held)) == ({"Jones"}, 2)
    assert split_cases({"PAS": set("0123456789")}, by_region=True) == ({"PAS"}, set())


def tile(column, row=0):
    return Region(512 * column, 512 * row, 512, 512)


def pair(column, stained_x, stain="PAS", stained_slide=2):
    outline = np.array([(0, 0), (511, 0), (511, 511), (0, 511)], np.float32) + np.float32([stained_x, 0])
    return Cut(stain, f"pair{column}", "AB", 1, tile(column), (stained_slide, outline))


def on(side, sides, stain="PAS"):
    return {name for (own, name), found in sides.items() if found == side and own == stain}


def test_a_stripe_is_the_same_for_all_stains_of_a_slide_and_costs_no_neighbours():
    cuts = [
        pair(n, 512 * n + 7, stain, slide) for n in range(10) for stain, slide in (("PAS", 2), ("CK7", 3))
    ]
    sides = split_regions(cuts, 512)
    assert len(sides) == 20
    assert len(on("val", sides)) == 2
    assert on("val", sides) == on("val", sides, "CK7")


def test_unpaired_stained_tissue_under_a_held_out_pair_is_not_trained_on():
    loose = [Cut("PAS", f"loose{n}", "B", 2, tile(n)) for n in range(11)]
    sides = split_regions([pair(n, 512 * n + 200) for n in range(10)] + loose, 512)
    assert on("val", sides) == {"pair0", "pair1"}
    assert {name for name in on("train", sides) if "loose" in name} == {f"loose{n}" for n in range(3, 11)}


def test_a_second_section_of_held_out_tissue_is_not_trained_on_for_any_stain():
    ribbon = [pair(n, 512 * (n % 5)) for n in range(10)]
    others = [Cut("CK7", f"he{n}", "A", 1, tile(n)) for n in range(10)]
    sides = split_regions(ribbon + others, 512)
    assert on("val", sides) == {"pair0", "pair1"}
    assert on("train", sides) == {f"pair{n}" for n in (2, 3, 4, 7, 8, 9)}
    assert on("train", sides, "CK7") == {f"he{n}" for n in (2, 3, 4, 7, 8, 9)}
