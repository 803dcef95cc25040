"""The text of a figure, and a font that can show it.

For the PNGs that a run logs, Pillow draws each label once and stamps it wherever it recurs: every model repeats the
same captions, names and ticks, and matplotlib's own text would take most of a figure's time.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from matplotlib import get_data_path
from matplotlib.font_manager import FontProperties, findSystemFonts
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont

LEFT, CENTRE, RIGHT = 0.0, 0.5, 1.0


@dataclass(frozen=True)
class Label:
    text: str
    points: float
    colour: str
    bold: bool = False
    align: float = LEFT
    upright: bool = False  # reads from bottom to top

    def stamp(self, image: Image.Image, x: float, y: float, dpi: float) -> None:
        """At `x` and centred on `y`, in inches from the bottom left."""
        mask = _mask(self.text, self.points * dpi / 72, self.bold)
        if self.upright:
            mask = mask.rotate(90, expand=True)
        corner = round(x * dpi - self.align * mask.width), round(image.height - y * dpi - mask.height / 2)
        image.paste(self.colour, corner, mask)

    @property
    def style(self) -> dict[str, Any]:
        """For matplotlib's `Text`, which would read a symbol's dollar signs as maths."""
        font = FontProperties(fname=font_for(self.text, self.bold), size=self.points)
        return {"fontproperties": font, "color": self.colour, "parse_math": False}


@lru_cache(maxsize=1024)
def font_for(text: str, bold: bool) -> str:
    """The path of matplotlib's own font, or of an installed one if only that has every letter, as for Chinese."""
    usual = str(Path(get_data_path(), "fonts", "ttf", "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"))
    letters = {ord(letter) for letter in text if letter.isprintable()}
    if text.isascii() or _covers(usual, letters):
        return usual
    return next((path for path in _installed_fonts() if _covers(path, letters)), usual)


@cache
def _installed_fonts() -> list[str]:
    """Plain ones first. matplotlib's own list is a cache, which lacks a font installed since."""
    fonts = (path for path in findSystemFonts() if "LastResort" not in path)  # That one has a box for every letter.
    return sorted(fonts, key=lambda path: ("Sans" not in path, "Regular" not in path, path))


def _covers(path: str, letters: set[int]) -> bool:
    try:
        return all(map(FT2Font(path).get_char_index, letters))
    except (OSError, RuntimeError):  # an unreadable font
        return False


@lru_cache(maxsize=1024)
def _mask(text: str, pixels: float, bold: bool) -> Image.Image:
    font, line = _font(font_for(text, bold), pixels), text.replace("\n", " ")
    mask = Image.new("L", (int(font.getlength(line)) + 2, sum(font.getmetrics())))
    ImageDraw.Draw(mask).text((1, 0), line, fill=255, font=font)
    return mask


@cache
def _font(path: str, pixels: float) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, pixels)
