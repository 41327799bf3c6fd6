"""Sizes and rectangles, in pixels.

There are two planes. The *slide* plane is the slide's full-resolution pixels, counted from the corner of its
scanned bounds. The *model* plane is the slide, or the requested region, resampled to the model's µm/px.
"""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    width: int
    height: int

    def reduced(self, factor: int) -> Size:
        """The number of `factor`-sided cells that cover this size."""
        return Size(-(-self.width // factor), -(-self.height // factor))

    @property
    def region(self) -> Region:
        return Region(0, 0, self.width, self.height)


@dataclass(frozen=True)
class Region:
    x: int
    """Its left edge."""
    y: int
    """Its top edge."""
    width: int
    """In pixels."""
    height: int
    """In pixels."""

    @property
    def right(self) -> int:
        return self.x + self.width

    @property
    def bottom(self) -> int:
        return self.y + self.height

    @property
    def size(self) -> Size:
        return Size(self.width, self.height)

    @property
    def empty(self) -> bool:
        return self.width <= 0 or self.height <= 0

    @property
    def slices(self) -> tuple[slice, slice]:
        """Rows and columns, to index an array whose corner is the origin."""
        return slice(self.y, self.bottom), slice(self.x, self.right)

    def grown(self, margin: int) -> Region:
        return Region(self.x - margin, self.y - margin, self.width + 2 * margin, self.height + 2 * margin)

    def clipped(self, bounds: Region) -> Region:
        x, y = max(self.x, bounds.x), max(self.y, bounds.y)
        right, bottom = min(self.right, bounds.right), min(self.bottom, bounds.bottom)
        return Region(x, y, max(0, right - x), max(0, bottom - y))

    def within(self, outer: Region) -> Region:
        """The same rectangle, counted from the corner of `outer`."""
        return Region(self.x - outer.x, self.y - outer.y, self.width, self.height)

    def reduced(self, factor: int) -> Region:
        """The `factor`-sided cells that this rectangle touches."""
        x, y = self.x // factor, self.y // factor
        return Region(x, y, -(-self.right // factor) - x, -(-self.bottom // factor) - y)

    def scaled(self, factor: int) -> Region:
        return Region(self.x * factor, self.y * factor, self.width * factor, self.height * factor)

    def split(self, side: int) -> Iterator[Region]:
        """Squares that cover this rectangle, row by row; the last of each row and column is cut short."""
        for y in range(self.y, self.bottom, side):
            for x in range(self.x, self.right, side):
                yield Region(x, y, side, side).clipped(self)
