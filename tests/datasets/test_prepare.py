import csv

import cv2
import numpy as np
import pytest

from polystain.datasets.layout import read_dataset, read_patch_set, read_rgb
from polystain.datasets.prepare import PrepareOptions, prepare
from polystain.geometry import Region
from polystain_models.errors import PolystainError
from tests.data import reference
from tests.datasets.made import demo_rgb, moved, recoloured, write_table

SMALL = PrepareOptions(patch_px=256)


@pytest.fixture(scope="module")
def he():
    return demo_rgb()


@pytest.fixture(scope="module")
def prepared(he, tmp_path_factory):
    """A stained slide that is turned, mirrored, bent and scanned at another resolution."""
    folder = tmp_path_factory.mktemp("prepare")
    stained = cv2.resize(
        moved(recoloured(he), 131, True, 12), None, fx=0.8, fy=0.8, interpolation=cv2.INTER_AREA
    )
    rows = ["<b>Doe</b>,he.png,stained.png,CK7,consecutive,1,1.25", "other,alone.png,,,,1,"]
    table = write_table(folder, rows, he=he, stained=stained, alone=he[500:1300])
    return prepare(table, folder / "out", SMALL), folder / "out"


def misplacements_px(folder):
    """Of each 64 px square of tissue in each pair. Red is the same on both sides."""
    found = read_patch_set(folder)
    errors = []
    for patch in (patch for patch in found.train + found.val if patch.paired):
        he, stained = (read_rgb(path)[..., 0].astype(np.float32) for path in (patch.he, patch.stained))
        for square in Region(0, 0, *he.shape).split(64):
            if (he[square.slices] < 225).mean() > 0.5:
                one, other = (
                    cv2.GaussianBlur(each, (0, 0), 1)[square.slices].copy() for each in (he, stained)
                )
                shift, _ = cv2.phaseCorrelate(one, other, cv2.createHanningWindow((64, 64), cv2.CV_32F))
                errors.append(np.hypot(*shift))
    return np.array(errors)


def test_a_known_warp_is_recovered_to_2_px(prepared):
    summary, out = prepared
    errors = misplacements_px(out / "CK7")
    assert summary.registrations[0].pairs >= 0.9 * summary.registrations[0].patches
    assert len(errors) > 50
    assert np.percentile(errors, 95) < 2


def test_one_case_is_split_by_region_and_the_report_says_so(prepared):
    _, out = prepared
    stain, alone = read_dataset(out)
    assert (stain.name, stain.notes.split_by, stain.notes.mpp) == ("CK7", "region", 1.0)
    assert 0.1 < len(stain.val) / len(stain.train + stain.val) < 0.35
    assert alone.name == "HE" and alone.train and not any(patch.stained for patch in alone.train)
    assert "not new patients" in (out / "report.html").read_text()
    assert read_rgb(out / "_overlays" / "line-2.jpg").shape[1] > 1000


def test_a_case_name_stays_text_and_out_of_file_names(prepared):
    _, out = prepared
    assert {patch.case for patch in read_patch_set(out / "CK7").train} == {"<b>Doe</b>"}
    assert "&lt;b&gt;Doe" in (out / "report.html").read_text()
    assert not list(out.rglob("*Doe*"))


@pytest.mark.slow
def test_a_restained_section_is_aligned_to_the_pixel(he, tmp_path):
    rows = ["1,he.png,stained.png,CK7,restained,1,1"]
    table = write_table(tmp_path, rows, he=he, stained=moved(recoloured(he), 20, bend_px=12))
    prepare(table, tmp_path / "out", SMALL)
    errors = misplacements_px(tmp_path / "out" / "CK7")
    assert np.percentile(errors, 95) < 1


@pytest.mark.slow
def test_fragments_that_moved_on_their_own_are_each_found(he, tmp_path):
    pieces = [
        np.pad(part, ((80, 80), (0, 0), (0, 0)), constant_values=243) for part in (he[:740], he[740:1480])
    ]
    stained = np.hstack(
        [moved(recoloured(piece), degrees) for piece, degrees in zip(pieces, (250, 40), strict=True)]
    )
    table = write_table(
        tmp_path, ["1,he.png,stained.png,CK7,consecutive,1,1"], he=np.vstack(pieces), stained=stained
    )
    (found,) = prepare(table, tmp_path / "out", SMALL).registrations
    assert found.fragments_found >= 2
    assert found.pairs >= 0.7 * found.patches
    assert np.percentile(misplacements_px(tmp_path / "out" / "CK7"), 90) < 2


def test_other_tissue_is_used_unpaired_even_if_called_restained(he, tmp_path):
    rows = ["1,he.png,stained.png,CK7,restained,1,1"]
    table = write_table(tmp_path, rows, he=he[:740], stained=recoloured(he[740:]))
    summary = prepare(table, tmp_path / "out", SMALL)
    train = summary.stains[0].train
    assert summary.registrations[0].pairs == train.pairs == 0
    assert train.unpaired_he and train.unpaired_stained
    assert "Did not register" in (tmp_path / "out" / "report.html").read_text()


def test_several_cases_are_held_out_whole(he, tmp_path):
    slides = {f"{kind}{case}": he[900:1156, 500:756] for case in range(5) for kind in "hs"}
    table = write_table(tmp_path, [f"{n},h{n}.png,s{n}.png,PAS,unpaired,1,1" for n in range(5)], **slides)
    prepare(table, tmp_path / "out", SMALL)
    found = read_patch_set(tmp_path / "out" / "PAS")
    train, val = ({patch.case for patch in side} for side in (found.train, found.val))
    assert (found.notes.split_by, len(train), len(val), train & val) == ("case", 4, 1, set())


@pytest.mark.parametrize(
    ("row", "code", "detail"),
    [
        ("2,he.png,,,,,", "mpp_missing", "line 3, he: .*he_mpp"),
        ("2,glass.png,,,,1,", "no_tissue", "line 3, he"),
        ("2,pairs.csv,,,,1,", "unsupported_format", "line 3, he"),
    ],
)
def test_a_bad_slide_is_refused_by_its_line_and_nothing_is_left(he, tmp_path, row, code, detail):
    part = he[900:1156, 500:756]
    table = write_table(
        tmp_path, ["1,good.png,,,,1,", row], good=part, he=part, glass=np.full_like(part, 243)
    )
    before = set(tmp_path.iterdir())
    with pytest.raises(PolystainError, match=f"{code}: {detail}"):
        prepare(table, tmp_path / "out", SMALL)
    assert set(tmp_path.iterdir()) == before


def test_an_existing_dataset_is_not_overwritten(prepared):
    _, out = prepared
    with pytest.raises(PolystainError, match="not empty"):
        prepare(out.parent / "pairs.csv", out, SMALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("he_file", "stained_file", "fragments", "least_share"),
    [
        ("oesophagus/HE", "oesophagus/PAS", 1, 0.6),
        ("colon/HE", "colon/PAS", 3, 0.3),
        ("colon/HE", "stomach/Giemsa", 0, 0),
    ],
)
def test_real_sections_register_and_another_organ_does_not(
    tmp_path, he_file, stained_file, fragments, least_share
):
    paths = [reference(f"atlas/slides/{name}.tif") for name in (he_file, stained_file)]
    with (tmp_path / "pairs.csv").open("w") as file:
        csv.writer(file).writerows(
            [("case", "he", "stained", "stain", "pairing"), (1, *paths, "X", "consecutive")]
        )
    (found,) = prepare(tmp_path / "pairs.csv", tmp_path / "out", PrepareOptions()).registrations
    assert found.fragments_found == fragments
    assert found.pairs > least_share * found.patches if fragments else found.pairs == 0
