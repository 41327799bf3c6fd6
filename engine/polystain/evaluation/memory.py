"""Which cases a model has seen, by the fingerprints in its manifest."""

from collections.abc import Mapping, Sequence

from polystain.datasets.layout import Patch, PatchSet
from polystain_models.errors import PolystainError
from polystain_models.manifest import Manifest

Kinds = dict[str, str]
"""For each case, the field of `Cases` that counts it."""


class Memory:
    """Of a model and of its rival, so that both are scored on what is new to both."""

    def __init__(self, manifests: Sequence[Manifest]) -> None:
        self._trained = {each for manifest in manifests for each in manifest.trained_on}
        self._calibrated = {each for manifest in manifests for each in manifest.calibrated_on}
        self._remembers = bool(manifests[0].trained_on)

    def sift(self, slides: Mapping[str, Sequence[str]]) -> tuple[set[str], Kinds]:
        """From each case's fingerprints: the cases to score, and the kinds of them all."""
        kinds = {case: self._kind(own) for case, own in slides.items()}
        kept = {case for case, kind in kinds.items() if kind != "left_out"}
        if not kept:
            raise PolystainError(
                "invalid_dataset",
                "every one of these cases was trained on, so a score would flatter; give other cases",
            )
        return kept, kinds

    def sift_patches(self, found: PatchSet, patches: tuple[Patch, ...]) -> tuple[tuple[Patch, ...], Kinds]:
        notes, cases = found.notes, {each.case for each in patches}
        if notes.fingerprint in self._trained:  # its own dataset, whose held-out part it never learned from
            trained = {each.case for each in found.train}
            held_out = "calibrating" if found.test == found.val else "new"
            return patches, {case: "same_slides" if case in trained else held_out for case in cases}
        kept, kinds = self.sift({case: notes.slides.get(case, ()) for case in cases})
        return tuple(each for each in patches if each.case in kept), kinds

    def _kind(self, slides: Sequence[str]) -> str:
        if self._trained.intersection(slides):
            return "left_out"
        if self._calibrated.intersection(slides):
            return "calibrating"
        return "new" if slides and self._remembers else "unknown"
