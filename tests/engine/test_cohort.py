import csv
import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from polystain import PolystainError, Report, Stainer
from polystain.cohort.entries import is_single, list_entries
from polystain.cohort.run import run_cohort
from polystain.options import StainOptions
from polystain.publishing import draft_folder
from polystain.slides.fingerprint import fingerprint
from tests.slides import samples
from tests.slides.samples import tiff, tissue

OPTIONS = StainOptions(stains=["A"])


def slide(path, number=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    return tiff(path, tissue(200, 200)[number : number + 64, :96].copy())


def polystain(*arguments, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "polystain_app", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done


def rows(out):
    with (out / "cohort.csv").open(encoding="utf-8-sig") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


def ids(*inputs):
    return [entry.id for entry in list_entries(inputs, OPTIONS, None)]


def test_a_folder_gives_a_folder_and_a_row_for_each_slide_and_a_rerun_stains_none(small_bundle, tmp_path):
    for number, name in enumerate(["P2/HE.tif", "P3/HE.tif", "=1+1.tif"]):
        slide(tmp_path / "co" / name, number)
    (tmp_path / "co" / "P3" / "broken.svs").write_text("not a slide")
    (tmp_path / "co" / "notes.txt").write_text("neither")
    out = tmp_path / "co" / "out"
    command = ("run", tmp_path / "co", "--model", small_bundle, "--stains", "a", "-o", out)
    done = polystain(*command, status=1)
    assert (
        "4 of 4: " in done.stdout
        and "3 stained, 0 done before, 1 refused (1 unsupported_format)" in done.stdout
    )
    assert "4 of 4: " in (out / "cohort.log").read_text()
    table = rows(out)
    assert {name: row["error"] for name, row in table.items()} == {
        **dict.fromkeys(["'=1+1", "P2/HE", "P3/HE"], ""),
        "P3/broken": "unsupported_format",
    }
    assert (
        table["P2/HE"]["fingerprint"]
        == fingerprint(tmp_path / "co/P2/HE.tif")
        == Report.read(out / "P2/HE").source[0]
    )
    assert (table["P2/HE"]["virtual_A_verdict"], table["P2/HE"]["qc"]) == ("unchecked", "warn")

    slide(tmp_path / "co/P1/HE.tif", 9)
    before = (out / "P2/HE/VIRTUAL-A.tif").stat().st_ino
    assert "1 stained, 3 done before" in polystain(*command, status=1).stdout
    assert (out / "P2/HE/VIRTUAL-A.tif").stat().st_ino == before
    assert ["report" in each for each in json.loads(polystain(*command, "--json", status=1).stdout)] == [
        True
    ] * 4 + [False]
    assert "Virtual A: unchecked" in polystain("inspect", out / "P1/HE").stdout


@pytest.mark.parametrize("change", [{"again": True}, {"qc": "warn"}, {"stains": ["A", "B"]}, {"lose": True}])
def test_other_options_or_a_lost_file_stain_a_slide_again(small_bundle, tmp_path, change):
    inputs, stainer = [slide(tmp_path / "a.tif"), slide(tmp_path / "b.tif", 1)], Stainer(small_bundle)
    stainer.stain_cohort(inputs, ["A"], tmp_path / "out")
    if change.pop("lose", False):
        (tmp_path / "out/a/VIRTUAL-A.tif").unlink()
    assert not stainer.stain_cohort(inputs, out=tmp_path / "out", **{"stains": ["A"]} | change)[0].skipped


def test_another_slides_result_is_never_overwritten(small_bundle, tmp_path):
    first, second = (
        Stainer(small_bundle).stain(slide(tmp_path / "a.tif", n), ["A"], tmp_path / "out") for n in (0, 1)
    )
    assert (Report.read(tmp_path / "out"), Report.read(tmp_path / "out/earlier-1")) == (second, first)


def test_slides_of_several_files_are_found_as_one_each(tmp_path):
    samples.dicom(tmp_path / "1.2.840", tissue(600, 300))
    samples.mirax(tmp_path / "mirax", tissue(128, 128))
    samples.ome_zarr(tmp_path / "z.zarr", tissue()[None])
    (tmp_path / "two").mkdir()
    for name in "ab":
        samples.dicom(tmp_path / "two", tissue(600, 300), name=name)
    for name in ("HE.tif", "HE.svs", "HE_thumbnail.jpg", "crop.png", "._HE.tif", "no extension"):
        slide(tmp_path / name)
    assert sorted(ids(tmp_path)) == [
        *(
            "1.2.840",
            "HE.svs",
            "HE.tif",
            "crop",
            "mirax/scan",
            "no extension",
            "two/a-level0",
            "two/b-level0",
            "z",
        ),
    ]
    assert [is_single([tmp_path / name], None) for name in ("1.2.840", "mirax", "z.zarr", "two")] == [
        True
    ] * 3 + [False]


@pytest.mark.parametrize(
    "text",
    [
        "slide,id,mpp\na/HE.tif,S27-1,0.5\nb/HE.tif,,\n",
        "\ufeffOur slides\r\n\r\nSlide; ID ;MPP;notes\r\na\\HE.tif;S27-1;0,5;x\r\n;;;\r\nb/HE.tif;;;\r\n",
        'slide\nID\tSLIDE\tmpp\n"S27-1"\ta/HE.tif\t0.5\n\tb/HE.tif\n',
    ],
)
def test_a_table_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "list.csv").write_text(text)
    found = [(e.id, e.slide, e.options.mpp) for e in list_entries([tmp_path / "list.csv"], OPTIONS, None)]
    assert found == [("S27-1", tmp_path / "a/HE.tif", 0.5), ("HE", tmp_path / "b/HE.tif", None)]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("a.tif,x\nb.tif,X", "2 slides would share"),
        ("a.tif,../x", "line 2, id"),
        ("a.tif,/x", "line 2, id"),
        ("a.tif,cohort.csv", "line 2, id"),
        (",x", "line 2, slide"),
    ],
)
def test_a_table_that_could_misfile_a_result_is_refused(tmp_path, lines, message):
    (tmp_path / "list.csv").write_text(f"slide,id\n{lines}")
    with pytest.raises(PolystainError, match=f"invalid_field: {message}"):
        ids(tmp_path / "list.csv")


def test_one_patients_id_is_not_put_on_a_whole_cohort(tmp_path):
    options = StainOptions(stains=["A"], format="dicom", dicom_patient_id="P-1")
    with pytest.raises(PolystainError, match="one patient"):
        list_entries([tmp_path / "a.tif", tmp_path / "b.tif"], options, None)


def test_a_fingerprint_survives_copying_and_zipping_and_sees_one_changed_tile(tmp_path):
    (tmp_path / "a").write_bytes(content := os.urandom(20_000_000))
    (tmp_path / "b").write_bytes(content[:7_000_000] + bytes(100_000) + content[7_100_000:])
    folder = samples.dicom(tmp_path / "dicom", tissue(600, 300))[0].parent
    assert (
        fingerprint(tmp_path / "a")
        == fingerprint(shutil.copy(tmp_path / "a", tmp_path / "c"))
        != fingerprint(tmp_path / "b")
    )
    assert fingerprint(folder) == fingerprint(samples.zipped(tmp_path / "z", folder))


@pytest.fixture(scope="module")
def made(small_bundle, tmp_path_factory):
    """Six slides, and the real result of each."""
    folder = tmp_path_factory.mktemp("made")
    slides = [slide(folder / f"{number}.tif", number) for number in range(6)]
    Stainer(small_bundle).stain_cohort(slides, ["A"], folder)
    return slides


NAMES = st.sampled_from(["P1/HE.tif", "P2/HE.tif", "P2/HE.svs", "P2.tif", "P3/x/HE.tif"])
CHANGES = st.one_of(
    st.tuples(st.just("put"), NAMES, st.integers(0, 5)),
    st.tuples(st.sampled_from(["rename", "swap", "remove"]), NAMES, NAMES),
    st.tuples(st.just("run"), st.none(), st.integers(0, 3)),
)


@settings(max_examples=120, suppress_health_check=[HealthCheck.too_slow])
@given(st.lists(CHANGES, min_size=6, max_size=25))
def test_whatever_happens_between_interrupted_runs_no_result_is_misfiled_or_made_twice(
    made, tmp_path_factory, changes
):
    root = tmp_path_factory.mktemp("cohort")
    cohort, out, stained = root / "slides", root / "out", Counter()
    results = {fingerprint(each): each.with_suffix("") for each in made}
    for folder in ("P1", "P2", "P3/x"):
        (cohort / folder).mkdir(parents=True)
    shutil.copy(made[0], cohort / "always.tif")

    def run(allowed):
        def make(entry, folder):
            nonlocal allowed
            if (allowed := allowed - 1) < 0:
                raise KeyboardInterrupt
            stained[fingerprint(entry.slide)] += 1
            with draft_folder(folder) as draft:
                shutil.copytree(results[fingerprint(entry.slide)], draft, dirs_exist_ok=True)

        entries, finished = list_entries([cohort], OPTIONS, out), True
        try:
            run_cohort(entries, ["A"], Report.read(made[0].with_suffix("")).model.sha256, out, make)
        except KeyboardInterrupt:
            finished = False
        for entry in entries:
            report, row = Report.read(out / entry.id), rows(out)[entry.id]
            assert report or (not finished and row["error"] == "pending")
            if report:
                assert report.source[0] == fingerprint(entry.slide) == row["fingerprint"]
                original = results[report.source[0]] / "VIRTUAL-A.tif"
                assert (out / entry.id / "VIRTUAL-A.tif").read_bytes() == original.read_bytes()
        assert max(stained.values(), default=1) == 1

    for change, name, other in changes:
        if change == "run":
            run(other)
        elif change == "put":
            shutil.copy(made[other], cohort / name)
        elif (cohort / name).exists():
            (cohort / name).replace(root / "held")
            if change == "swap" and (cohort / other).exists():
                (cohort / other).replace(cohort / name)
            if change != "remove":
                (root / "held").replace(cohort / other)
    run(99)


def test_the_version_is_printed():
    assert polystain("--version").stdout.startswith("polystain 0.")
