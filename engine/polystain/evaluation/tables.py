"""An evaluation as tables, which the terminal, the card and the page all show."""

from collections.abc import Collection
from dataclasses import dataclass

from polystain.evaluation.errors import JUDGED_PX, WRONG_COLOUR, WRONG_SHARE
from polystain.evaluation.places import STAINED_AREA
from polystain.evaluation.results import COVERAGES, MODEL, Evaluation, Figure, LabelEvaluation, Scores, Trust

_DIGITS = {
    "Error": 3,
    "r": 3,
    "Dice": 3,
    "MSE": 4,
    "PSNR": 1,
    "SSIM": 3,
    "CSS": 3,
    "FID": 0,
    "KID": 0,
    "PHV": 2,
}
_AUROCS = {"all": "AUROC", "unstained": "AUROC among unstained cells"}
_PLACES = {"accuracy": "Balanced accuracy", "sensitivity": "Sensitivity", "specificity": "Specificity"}
_PLACES |= {"beside": "Beside positives", "r": "r", "AUROC": "AUROC"}
_WRONG = {
    "dab": f"its positive share is off by more than {WRONG_SHARE}",
    "colour": f"its mean colour is off by more than {WRONG_COLOUR:g} in CIELAB",
}


@dataclass(frozen=True)
class Table:
    caption: str
    rows: list[list[str]]
    """The first is the header."""


def tables(evaluation: Evaluation | LabelEvaluation, name_cases: bool) -> list[Table]:
    """A card travels with its model, so there the cases are numbered: their names may be patients'."""
    if isinstance(evaluation, LabelEvaluation):
        return _label_tables(evaluation, name_cases)
    overall, scope = evaluation.overall, evaluation.scope
    cases = f"{len(evaluation.cases)} case{'s' * (len(evaluation.cases) > 1)}"
    caption = f"{scope} {cases}, {_counts(overall)}. In brackets: 95% intervals from resampling {overall.resampled}."
    if overall.unfamiliar:
        caption += (
            f" Patches with the verdict `unfamiliar`, which are scored all the same: {overall.unfamiliar}."
        )
    found = [Table(caption, _rows(overall.figures.items(), _DIGITS))]
    if overall.trust and overall.trust.auroc:
        found += _trust_tables(overall.trust, scope, _WRONG[evaluation.judged_by])
    if len(evaluation.cases) > 1:
        found.append(Table(f"By case. {scope}", _case_rows(evaluation.cases, name_cases)))
    return found


def title(evaluation: Evaluation | LabelEvaluation) -> str:
    return evaluation.stain + (", against labels" if isinstance(evaluation, LabelEvaluation) else "")


def markdown(evaluation: Evaluation | LabelEvaluation, name_cases: bool) -> str:
    blocks = [f"### {title(evaluation)}"]
    for table in tables(evaluation, name_cases):
        widths = [max(3, *map(len, column)) for column in zip(*table.rows, strict=True)]
        rows = [table.rows[0], ["-" * width for width in widths], *table.rows[1:]]
        lines = ["| " + " | ".join(map(str.ljust, row, widths, strict=True)) + " |" for row in rows]
        blocks += [table.caption, "\n".join(lines)]
    return "\n\n".join([*blocks, evaluation.method]) + "\n"


def _label_tables(evaluation: LabelEvaluation, name_cases: bool) -> list[Table]:
    def named(figures: dict[str, Figure]) -> dict[str, Figure]:
        return {_PLACES[name]: each for name, each in figures.items() if name in _PLACES}

    digits, by_set, by_case, notes = dict.fromkeys(_PLACES.values(), 3), [], [], []
    for each in evaluation.sets:
        count, patches = len(each.cases), sum(case.patches for case in each.cases)
        name = f"{each.name}, {count} case{'s' * (count > 1)}, {patches} patches"
        by_set += [
            (name if method == MODEL else f"… {method}", named(own)) for method, own in each.figures.items()
        ]
        by_case += [
            (f"{each.name} {case.case if name_cases else number}", named(case.figures))
            for number, case in enumerate(each.cases, 1)
            if case.figures and count > 1
        ]
        areas = f" Labelled areas are scored whole, as stained from {STAINED_AREA:.0%} on." * each.by_area
        notes.append((each.name, f"{each.scope}{areas} Intervals resample {each.resampled}."))
    if len(evaluation.sets) > 1:
        by_set += [(f"Mean, {method}", named(own)) for method, own in evaluation.mean.items()]
    caption = " ".join(
        f"{', '.join(name for name, own in notes if own == note)}: {note}"
        for note in dict.fromkeys(note for _, note in notes)
    )
    found = [Table(f"In brackets: 95% intervals. {caption}", _rows(by_set, digits))]
    return [*found, Table("By case.", _rows(by_case, digits))] if by_case else found


def _counts(scores: Scores) -> str:
    crops = ", {} virtual and {} real crops".format(*scores.crops) if scores.crops else ""
    phv = f" (PHV on {scores.phv_pairs})" if scores.phv_pairs else ""
    return f"{scores.patches} H&E patches, {scores.pairs} paired{phv}{crops}"


def _case_rows(cases: list[Scores], name_cases: bool) -> list[list[str]]:
    labels, figures = [["Case", "n"]], []
    for number, case in enumerate(cases, 1):
        sure = case.trust.auroc.get("confidence", {}).get("all") if case.trust else None
        for method, own in case.figures.items():
            first = method == MODEL
            labels.append([str(case.case if name_cases else number), _counts(case)] if first else ["", ""])
            figures.append((method, own | ({"AUROC": sure} if first and sure else {})))
    rows = _rows(figures, _DIGITS | {"AUROC": 3})
    return [label + row for label, row in zip(labels, rows, strict=True)]


def _trust_tables(trust: Trust, scope: str, wrong: str) -> list[Table]:
    caption = f"Finding wrong cells. A {JUDGED_PX} px cell of tissue is wrong if {wrong}: "
    caption += f"{trust.wrong} of {trust.cells}"
    if trust.unstained is not None:
        caption += f", and {trust.wrong_unstained} of the {trust.unstained} left unstained"
    aurocs = {
        signal: {_AUROCS[name]: f for name, f in figures.items()} for signal, figures in trust.auroc.items()
    }
    risks = [[signal, *(f"{risk:.1%}" for risk in curve)] for signal, curve in trust.risk.items()]
    return [
        Table(f"{caption}. {scope}", _rows(aurocs.items(), dict.fromkeys(_AUROCS.values(), 3))),
        Table(
            f"Risk and coverage: the wrong share among the most trusted cells. {scope}",
            [["Cells kept", *(f"{coverage:.0%}" for coverage in COVERAGES)], *risks],
        ),
    ]


def _rows(figures: Collection[tuple[str, dict[str, Figure]]], digits: dict[str, int]) -> list[list[str]]:
    columns = [name for name in digits if any(name in each for _, each in figures)] or [next(iter(digits))]
    body = [[label, *(_cell(each.get(name), digits[name]) for name in columns)] for label, each in figures]
    return [["", *columns], *body]


def _cell(figure: Figure | None, digits: int) -> str:
    if figure is None:
        return "n/a"
    interval = "" if figure.low is None else f" [{figure.low:.{digits}f}, {figure.high:.{digits}f}]"
    return f"{figure.value:.{digits}f}{interval}"
