"""Text in figures, drawn by Pillow.

Every model repeats the same captions, names and ticks, so each is rendered once; matplotlib's text would take most
of a figure's time. Nor can a dollar sign in a symbol be read as maths.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont

LEFT, CENTRE, RIGHT = 0.0, 0.5, 1.0


@dataclass(frozen=True)
class Label:
    text: str
    pixels: float
    colour: str
    bold: bool = False
    align: float = LEFT
    upright: bool = False  # reads from bottom to top

    def stamp(self, image: Image.Image, x: float, y: float) -> None:
        """Centred on `y`, which counts down from the top."""
        mask = _mask(self.text, self.pixels, self.bold)
        if self.upright:
            mask = mask.rotate(90, expand=True)
        image.paste(self.colour, (round(x - self.align * mask.width), round(y - mask.height / 2)), mask)


@lru_cache(maxsize=1024)
def _mask(text: str, pixels: float, bold: bool) -> Image.Image:
    font, line = _font(pixels, bold), text.replace("\n", " ")
    mask = Image.new("L", (int(font.getlength(line)) + 2, sum(font.getmetrics())))
    ImageDraw.Draw(mask).text((1, 0), line, fill=255, font=font)
    return mask


@cache
def _font(pixels: float, bold: bool) -> ImageFont.FreeTypeFont:
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", name), pixels)
