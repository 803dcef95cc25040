"""Opens a file of any kind as tables."""

from collections import Counter
from pathlib import Path

from nextbar.data.files import limits
from nextbar.data.files.frames import open_parquet
from nextbar.data.files.paths import PARQUET, WORKBOOK
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Table
from nextbar.data.files.text import open_text
from nextbar.data.files.workbook import open_workbook
from nextbar.errors import InputError

_REFUSED = {
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers", ".json", ".html", ".pdf"), "Save it as xlsx or CSV."),
    **dict.fromkeys((".zip", ".gz", ".bz2", ".xz", ".7z", ".zst"), "Unpack it first."),
}


def open_file(file: Path, settings: Settings) -> list[Table]:
    """A table for each sheet of a workbook, and one for any other file."""
    suffix, size = file.suffix.lower(), file.stat().st_size
    if suffix in _REFUSED:
        raise InputError(f"{suffix} files are not read. {_REFUSED[suffix]}")
    if not size:
        raise InputError("it is empty. Export or download it again.")
    limits.require(size, limits.FILE_BYTES, "bytes in a file")
    if suffix in WORKBOOK:
        return open_workbook(file)
    return [open_parquet(file, settings) if suffix in PARQUET else open_text(file, settings)]


def labelled(files: list[Path]) -> dict[Path, str]:
    """What to call each file in a message: its name, unless another has the same."""
    names = Counter(file.name for file in files)
    return {file: file.name if names[file.name] == 1 else str(file) for file in files}
