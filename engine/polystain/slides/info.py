"""What is known about a slide."""

from collections.abc import Sequence
from typing import Literal

from polystain.geometry import Region
from polystain.slides.limits import MAX_MPP, MIN_MPP
from polystain_models.errors import PolystainError
from polystain_models.schema import Written


class Scene(Written):
    width: int
    """In full-resolution pixels."""
    height: int
    """In full-resolution pixels."""
    mpp: float | None
    """µm/px across the slide, if the file states a credible value or one was given."""
    mpp_source: str | None
    """`user`, `vendor`, `ome-xml`, `ome-zarr` or `resolution-tag`."""
    mpp_y: float | None = None
    """Down the slide. It differs from `mpp` where pixels are not square."""


class SlideInfo(Scene):
    """Geometry only, and no name: this goes into reports."""

    fingerprint: str | None = None
    """The same for copies of a slide's file under any name, and different for other slides."""
    scene: int | None = None
    """Which of `scenes` this is, from 1."""
    scenes: tuple[Scene, ...] = ()
    """The file's pieces of tissue, if it holds more than one."""
    focal_plane: int | None = None
    """The sharpest, from 1, if the file holds more than one."""
    offset_x: int = 0
    """Where the scanned bounds, and so the slide plane, begin across OpenSlide's level 0."""
    offset_y: int = 0
    """The same, down."""
    format: str | None = None
    """What kind of file it is, such as `aperio` or `ome-tiff`."""
    levels: int = 1
    """Of its pyramid."""
    colour: Literal["as-scanned"] = "as-scanned"
    """No ICC profile is applied, in training or in staining."""

    def in_scene(self, scene: int | None) -> SlideInfo:
        """What is known of the file, for the scene that a job asks for."""
        index = choose_scene(self.scenes or (self,), scene)
        if not self.scenes or self.scene == index + 1:
            return self
        return self.model_copy(update={**dict(self.scenes[index]), "scene": index + 1})

    def require_inside(self, region: Region | None) -> Region:
        """The region, or without one the whole slide."""
        whole = Region(0, 0, self.width, self.height)
        if region and (region.empty or region.clipped(whole) != region):
            raise PolystainError(
                "invalid_field",
                f"region: it must lie within the slide, which is {self.width} × {self.height} px",
            )
        return region or whole

    def require_mpp(self, given: float | None = None) -> float:
        """The slide's µm/px, or `given` in its place, if it can be stained at that."""
        across, down = (self.mpp, self.mpp_y) if given is None else (given, given)
        if across is None:
            raise PolystainError(
                "mpp_missing",
                "the file states no credible µm/px; give it with --mpp or the field mpp "
                "(about 0.25 for a 40x scan, 0.5 for 20x)",
            )
        for mpp in (across, down or across):
            if not MIN_MPP <= mpp <= MAX_MPP:
                raise PolystainError(
                    "mpp_out_of_range",
                    f"{mpp:.4g} µm/px is outside {MIN_MPP:g} to {MAX_MPP:g}; send the full-resolution scan, "
                    "or correct the value with --mpp or the field mpp",
                )
        return across


def choose_scene(scenes: Sequence[Scene], wanted: int | None) -> int:
    """Its index. Scenes may be of different patients, so none is chosen unasked. Their names may be patients' too."""
    listed = "; ".join(f"{number}: {each.width} × {each.height} px" for number, each in enumerate(scenes, 1))
    if wanted is None and len(scenes) > 1:
        raise PolystainError(
            "scene_ambiguous",
            f"the file holds {len(scenes)} scenes ({listed}); choose one with --scene or the field scene",
        )
    if wanted is not None and not 1 <= wanted <= len(scenes):
        raise PolystainError("invalid_field", f"scene: the file has no scene {wanted}, only {listed}")
    return (wanted or 1) - 1
