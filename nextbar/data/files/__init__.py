"""Bars from the files and frames that people have."""

from nextbar.data.files.frames import as_bars
from nextbar.data.files.loading import load_files, read_bars

__all__ = ["as_bars", "load_files", "read_bars"]
