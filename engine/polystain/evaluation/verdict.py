"""What the figures come to, in plain sentences."""

from collections import Counter
from collections.abc import Iterable, Iterator

from polystain.evaluation.intervals import ENOUGH_CASES
from polystain.evaluation.results import COLOUR_MAP, NOTHING, Cases, Figure, Gain, Verdict
from polystain.evaluation.sources import Source
from polystain_models.manifest import Standing

_RIVALS = {COLOUR_MAP: "a plain colour map", NOTHING: "staining nothing"}
_KINDS = {
    "new": "new {}",
    "calibrating": "{} that set the model's thresholds",
    "same_slides": "{} whose other tissue the model was trained on",
    "unknown": "{} that can't be checked against the model's training slides",
}


def conclude(
    sources: Iterable[Source],
    measure: str,
    score: Figure | None,
    gains: list[Gain],
    confidence: Figure | None,
) -> Verdict:
    """`measure` names the `score`, and `confidence` is the AUROC with which it finds the errors."""
    sources = list(sources)
    name = sources[0].stain.name
    distinct = {each for source in sources for each in source.cases.items()}  # a case may lie in two folders
    cases = Cases(**Counter(kind for _, kind in distinct))
    baselines = [each for each in gains if each.rival in _RIVALS]
    standing: Standing = (
        "untested"
        if not baselines
        else "better"
        if all(each.gain.value > 0 for each in baselines)
        else "no better"
    )
    sentences = list(_about_cases(name, cases))
    if score is None:
        sentences.append(
            f"Nothing here shows whether {name} is right: that needs pairs, or positive and negative labels."
        )
    else:
        sentences.append(f"Its {measure} is {_with_interval(score)}.")
        sentences += map(_about_gain, gains)
        sentences.append(_about_confidence(confidence))
    if standing == "no better":
        sentences.append(f"Don't use this {name}: it does not beat its baselines.")
    return Verdict(standing=standing, cases=cases, gains=gains, sentences=sentences)


def _about_cases(name: str, cases: Cases) -> Iterator[str]:
    counts = {words: getattr(cases, kind) for kind, words in _KINDS.items()}
    scored = [f"{count} {words.format(_cases(count))}" for words, count in counts.items() if count]
    yield f"{name} was scored on {' and '.join(scored)}." + " None is known to be new." * (not cases.new)
    if cases.left_out:
        yield f"Left out: {cases.left_out} {_cases(cases.left_out)} whose slides were trained on."
    if sum(counts.values()) < ENOUGH_CASES:
        yield f"With under {ENOUGH_CASES} cases the intervals are over patches, and say nothing of the next patient."


def _about_gain(found: Gain) -> str:
    gain, rival = found.gain, _RIVALS.get(found.rival, found.rival)
    if gain.low is None or gain.high is None:
        how = f"There is too little tissue to tell it from {rival}"
    elif gain.low > 0 or gain.high < 0:
        how = f"It is {'better' if gain.low > 0 else 'worse'} than {rival}"
    else:
        how = f"It can't be told apart from {rival}"
    return f"{how}, which scores {found.rivals_score:.3f}: the gain is {_with_interval(gain)}."


def _about_confidence(auroc: Figure | None) -> str:
    if auroc is None:
        return "Its confidence could not be tested."
    how = "finds its errors better than chance" if (auroc.low or 0) > 0.5 else "is not shown to beat chance"
    return f"Its confidence {how}: the AUROC is {_with_interval(auroc)}, where chance is 0.5."


def _cases(count: int) -> str:
    return "case" if count == 1 else "cases"


def _with_interval(figure: Figure) -> str:
    return f"{figure.value:.3f}" + ("" if figure.low is None else f" ({figure.low:.3f} to {figure.high:.3f})")
