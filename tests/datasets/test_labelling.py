"""Outlines, fluorescence, DAB and landmarks as training data."""

import json

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from polystain import PolystainError
from polystain.datasets.annotations import Annotations
from polystain.datasets.labels import Known, Labels
from polystain.datasets.layout import read_patch_set, read_rgb, write_rgb
from polystain.datasets.prepare import PrepareOptions, prepare
from polystain.geometry import Region
from polystain.positive import RGB_FROM_HED, dye
from polystain.slides.open import array_slide
from polystain.slides.view import View
from polystain.training.recipe import InputRecipe, MarkerRecipe, Recipe, read_recipe
from tests.data import DEMO_SLIDE, reference
from tests.datasets.made import moved, multiplex, outlines, recoloured
from tests.training.made import epithelium


def prepared(folder, *rows, patch_px=256, **slides):
    for name, rgb in slides.items():
        write_rgb(folder / f"{name}.png", rgb)
    (folder / "lab.csv").write_text("\n".join(rows))
    return prepare(folder / "lab.csv", folder / "lab", PrepareOptions(patch_px=patch_px))


def labelled(folder):
    """Each patch's corner, H&E and labels."""
    found = read_patch_set(folder)
    for patch in (each for each in found.train + found.val if each.labels):
        x, y = map(int, patch.name.split("_")[-2:])
        yield x, y, read_rgb(patch.he), Labels.read(*patch.labels.values()).known


def agreement(folder, truth):
    """Balanced, over the labelled pixels."""
    drawn = np.zeros(truth.shape, np.uint8)
    for x, y, _, known in labelled(folder):
        drawn[y : y + len(known), x : x + known.shape[1]] = known
    return (
        (drawn[truth & (drawn > 0)] > Known.NEGATIVE).mean()
        + (drawn[~truth & (drawn > 0)] == Known.NEGATIVE).mean()
    ) / 2


@settings(max_examples=20)
@given(
    st.integers(0, 90),
    st.integers(0, 50),
    st.integers(6, 30),
    st.integers(6, 30),
    st.sampled_from([0.25, 0.5, 1]),
)
def test_an_outline_lands_on_its_pixels_at_any_scale(tmp_path_factory, x, y, width, height, mpp):
    view = View(array_slide(np.zeros((round(80 / mpp), round(120 / mpp), 3), np.uint8), mpp), 1.0)
    inner, outer = (
        ("Tumor: Positive", *(np.array([x, y, width, height]) / mpp)),
        ("negative", 0, 0, 120 / mpp, 80 / mpp),
    )
    path = outlines(tmp_path_factory.mktemp("outlines") / "a.geojson", inner, outer)
    known = Annotations(path, view).labels(view.size.region).known
    box = Region(x, y, width, height)
    assert (known[box.grown(-1).slices] == Known.POSITIVE).all()
    known[box.grown(1).clipped(view.size.region).slices] = Known.NEGATIVE
    assert (known == Known.NEGATIVE).all()


def test_outlines_give_labelled_patches_a_marker_recipe_and_warnings(tmp_path):
    outlines(
        tmp_path / "a.geojson",
        ("Positive", 1090, 940, 120, 120),
        ("Positive", 1200, 1800, 80, 80),
        ("Stroma", 9, 9, 50, 50),
    )
    done = prepared(tmp_path, "Case;HE;Stain;Annotations", f"1;{DEMO_SLIDE};Ki-67;a.geojson")
    found = list(labelled(tmp_path / "lab/Ki-67"))
    assert sum((known == Known.POSITIVE).sum() for *_, known in found) == pytest.approx(
        60**2 + 40**2, rel=0.06
    )
    assert np.concatenate([epithelium(he)[known > 0] for _, _, he, known in found]).mean() > 0.8
    recipe = read_recipe(tmp_path / "lab/recipe.toml")
    assert isinstance(recipe, MarkerRecipe) and (recipe.name, recipe.markers[0].nuclear) == ("lab", True)
    assert all(
        words in " ".join(done.warnings) for words in ("only 1 case.", "by region", "no Negative label")
    )


@pytest.mark.parametrize(
    ("box", "words"),
    [
        (("Tumor", 900, 900, 50, 50), "no outline has the class"),
        (("Positive", 9000, 900, 50, 50), "outside the H&E"),
    ],
)
def test_outlines_that_cannot_be_used_are_refused_with_their_line(tmp_path, box, words):
    outlines(tmp_path / "a.geojson", box)
    with pytest.raises(PolystainError, match=f"line 2, annotations: .*{words}"):
        prepared(tmp_path, "case,he,stain,annotations", f"1,{DEMO_SLIDE},CK,a.geojson")
    assert not (tmp_path / "lab").exists()


@pytest.mark.parametrize(("degrees", "mirrored", "channel"), [(37, False, "ck"), (200, True, "3")])
def test_fluorescence_is_laid_over_its_he_however_it_was_turned(tmp_path, skin, degrees, mirrored, channel):
    he = np.ascontiguousarray(skin[400:1100, 350:900])
    multiplex(tmp_path / "m.ome.tif", he, degrees, mirrored, other=he[..., 1] > 240, CK=epithelium(he))
    done = prepared(
        tmp_path, "case,he,he_mpp,stained,stain,channel", f"1,he.png,1,m.ome.tif,CK,{channel}", he=he
    )
    assert 300 < done.registrations[0].threshold < 2500 and done.registrations[0].pairs >= 4
    assert agreement(tmp_path / "lab/CK", epithelium(he)) > 0.95


def test_a_rare_marker_is_not_drowned_by_tissue_that_glows(tmp_path, skin):
    he, rare = np.ascontiguousarray(skin[400:1100, 350:900]), np.zeros((700, 550), bool)
    rare[70:110, 200:240] = True
    multiplex(tmp_path / "m.ome.tif", he, 10, CK=rare + 0.15 * (he[..., 1] < 220))
    prepared(tmp_path, "case,he,he_mpp,stained,channel", "1,he.png,1,m.ome.tif,CK", he=he)
    assert agreement(tmp_path / "lab/CK", rare) > 0.95


def test_fluorescence_of_other_tissue_is_refused_and_says_how_near_it_came(tmp_path, skin):
    he, other = (np.ascontiguousarray(skin[top : top + 480, 400:800]) for top in (420, 950))
    multiplex(tmp_path / "m.ome.tif", other, CK=epithelium(other))
    with pytest.raises(PolystainError, match=r"line 2 did not register. \d features.*10 are needed"):
        prepared(tmp_path, "case,he,he_mpp,stained,channel", "1,he.png,1,m.ome.tif,CK", he=he)


def test_a_dab_pair_gives_labels_and_another_stain_gives_a_second_recipe(tmp_path, skin):
    truth = epithelium(skin)
    absorbed = (
        6 * dye(skin, 0)[..., None] * RGB_FROM_HED[0]
        + (skin[..., 1:2] < 200) * 0.15
        + 0.9 * truth[..., None] * RGB_FROM_HED[2]
    )
    rows = [f"1,he.png,1,{name}.png,1,{name},restained" for name in ("CK", "PAS")]
    slides = {"he": skin, "CK": moved(np.uint8(243 * np.exp(-absorbed)), 20), "PAS": moved(skin, 50)}
    done = prepared(tmp_path, "case,he,he_mpp,stained,stained_mpp,stain,pairing", *rows, **slides)
    assert [(each.name, each.is_dab) for each in done.stains] == [("CK", True), ("PAS", False)]
    assert agreement(tmp_path / "lab/CK", truth) > 0.93
    assert [type(read_recipe(tmp_path / "lab" / each)) for each in done.recipes] == [MarkerRecipe, Recipe]


def test_he_alone_gives_a_recipe_for_qc(tmp_path):
    prepared(tmp_path, "case,he", f"1,{DEMO_SLIDE}")
    assert isinstance(read_recipe(tmp_path / "lab/recipe.toml"), InputRecipe)


def test_control_tissue_is_left_out(tmp_path, skin):
    stained = np.hstack([recoloured(skin), np.full((len(skin), 900, 3), 243, np.uint8)])
    stained[300:900, -700:-100] = np.tile(skin[1200:1400, 450:650], (3, 3, 1))[
        ..., [1, 0, 2]
    ]  # green, unlike all but a little ink
    prepared(
        tmp_path,
        "case,he,he_mpp,stained,stained_mpp,stain,pairing",
        "1,a.png,1,b.png,1,X,consecutive",
        a=skin,
        b=stained,
    )
    pictures = [read_rgb(path).astype(int) for path in (tmp_path / "lab/X").glob("*B/*")]
    assert len(pictures) > 5 and max((rgb[..., 1] - rgb[..., 0] > 40).mean() for rgb in pictures) < 0.05


def test_landmarks_place_a_pair_that_is_not_found_without_them(tmp_path, skin):
    header, row = (
        "case,he,he_mpp,stained,stained_mpp,stain,pairing,landmarks",
        "1,a.png,1,b.png,1,X,consecutive,",
    )
    squeezed = cv2.resize(recoloured(skin), None, fx=1.7, fy=0.6)
    (tmp_path / "plain").mkdir()
    (failed,) = prepared(tmp_path / "plain", header, row, a=skin, b=squeezed).registrations
    assert not failed.pairs and any(letter.isdigit() for letter in failed.shortfall)
    points = [f"{x},{y},{1.7 * x},{0.6 * y}" for x, y in ((550, 470), (330, 1340), (750, 1400), (600, 100))]
    (tmp_path / "points.csv").write_text("\n".join(["he_x,he_y,stained_x,stained_y", *points]))
    (found,) = prepared(tmp_path, header, row + "points.csv", a=skin, b=squeezed).registrations
    assert found.pairs > 0.6 * found.patches
    assert len(json.loads((tmp_path / "lab/X/patches.json").read_text())["slides"]["1"]) == 2


@pytest.mark.slow
def test_liver_cores_are_found_on_a_dark_stain_with_dirty_glass(tmp_path):
    he, pas = (reference(f"formats/misread/liver-{name}.tif") for name in ("HE", "PAS"))
    (found,) = prepared(
        tmp_path, "case,he,stained,stain,pairing", f"1,{he},{pas},PAS,consecutive", patch_px=512
    ).registrations
    assert found.fragments_found == found.fragments == 1
