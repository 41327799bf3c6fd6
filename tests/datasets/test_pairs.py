import pytest

from polystain.datasets.pairs import read_pairs
from polystain_models.errors import PolystainError

CLEAN = "case,he,stained,stain,pairing,he_mpp\n1,a.svs,s/b.svs,PAS,consecutive,0.5\n2,c.svs,d.svs,PAS,restained,\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "s").mkdir()
    for name in ("a.svs", "s/b.svs", "c.svs", "d.svs"):
        (tmp_path / name).touch()

    def read(text, encoding="utf-8"):
        (tmp_path / "pairs.csv").write_bytes(text.encode(encoding))
        return [(r.case, r.stain, r.he, r.stained, r.pairing) for r in read_pairs(tmp_path / "pairs.csv")]

    return read


def test_paths_count_from_the_table(read, tmp_path):
    case, stain, he, stained, pairing = read(CLEAN)[0]
    assert (case, stain, pairing, he.mpp, stained.mpp) == ("1", "PAS", "consecutive", 0.5, None)
    assert (he.path, stained.path) == (tmp_path / "a.svs", tmp_path / "s" / "b.svs")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(",", ";").replace("0.5", "0,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n,,,,,\n\n"),
        "Slides of March, for training\n\n" + CLEAN,
        CLEAN.replace("case,he,stained,stain,pairing,he_mpp", "Case,H&E,Stained,STAIN,Pairing,HE mpp"),
        CLEAN.replace("PAS,restained", "pas,Restained"),
        CLEAN.replace("s/b", "s\\b"),
        CLEAN.replace("he_mpp", "he_mpp,notes").replace("0.5", '0.5,"pale, folded"'),
        CLEAN + CLEAN,
    ],
)
def test_a_table_as_a_spreadsheet_saves_it_reads_like_a_clean_one(read, saved):
    assert read(saved) == read(CLEAN)


def test_a_row_may_have_one_slide_only(read):
    rows = read("case,he,stained,stain\n1,a.svs,,\n2,,d.svs,PAS\n")
    assert [(stain, pairing) for _, stain, _, _, pairing in rows] == [("HE", "unpaired"), ("PAS", "unpaired")]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("case,he", "case,slide", "no header"),
        ("he_mpp", "HE", "column he twice"),
        ("restained", "serial", "line 3, pairing"),
        ("PAS,restained", "../PAS,restained", "line 3, stain"),
        ("PAS,restained", "he,restained", "line 3, stain"),
        ("c.svs", "Doe.svs", "line 3, he: there is no such file"),
        ("c.svs", "a.svs", "lines 2 and 3"),
        ("d.svs", "c.svs", "same file"),
        ("0.5", "20x", "line 2, he_mpp"),
        ("0.5", "0,5", "more cells"),
        ("\n2,", "\n,", "line 3 needs a case"),
        ("\n2,", "\nMüller,", "UTF-8"),
        ("restained,\n", "restained,\n2,c.svs,d.svs,PAS,unpaired,\n", "lines 3 and 4"),
    ],
)
def test_a_fault_is_named_by_its_line_and_never_by_its_text(read, old, new, message):
    with pytest.raises(PolystainError, match=message) as refusal:
        read(CLEAN.replace(old, new), "cp1252")
    assert "Doe" not in str(refusal.value)
