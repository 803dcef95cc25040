"""Opens a file as `Table`s by the reader that its suffix calls for, and unpacks compressed text."""

import bz2
import gzip
import lzma
import os
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from nextbar.data.files.frames import open_feather, open_parquet
from nextbar.data.files.paths import FEATHER, PACKED, PARQUET, TEXT, WORKBOOK
from nextbar.data.files.settings import Settings, check_limit
from nextbar.data.files.table import Table
from nextbar.data.files.text_files import open_text
from nextbar.data.files.workbooks import open_workbook
from nextbar.data.spill import spill_folder
from nextbar.errors import InputError, counted

_UNSUPPORTED = {
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers", ".json", ".html", ".pdf"), "Save it as xlsx or CSV."),
    **dict.fromkeys((".7z", ".rar", ".tar", ".tgz"), "Unpack it first."),
}


def open_file(file: Path, settings: Settings) -> list[Table]:
    """A table for each sheet of a workbook, and one for any other file."""
    suffix = file.suffix.lower()
    size = file.stat().st_size
    if suffix in PACKED and (inner := Path(file.stem).suffix.lower()) in (*_UNSUPPORTED, *WORKBOOK, *PARQUET, *FEATHER):
        raise InputError(f"{inner}{suffix} files are not read. {_UNSUPPORTED.get(inner, 'Unpack it first.')}")
    if suffix in _UNSUPPORTED:
        raise InputError(f"{suffix} files are not read. {_UNSUPPORTED[suffix]}")
    if not size:
        raise InputError("it is empty. Export or download it again.")
    check_limit(size, "bytes in a file")
    if suffix in WORKBOOK:
        return open_workbook(file)
    if suffix in PACKED:
        return [open_packed(file, settings)]
    if suffix in FEATHER:
        return [open_feather(file, settings)]
    return [open_parquet(file, settings) if suffix in PARQUET else open_text(file, settings)]


def open_packed(path: Path, settings: Settings) -> Table:
    """Opens compressed text through an unpacked copy, which is deleted with the table."""
    descriptor, name = tempfile.mkstemp(dir=spill_folder())
    try:
        with os.fdopen(descriptor, "wb") as copy:
            for block in _unpacked(path):
                check_limit(copy.tell() + len(block), "bytes in a file")
                copy.write(block)
            if not copy.tell():
                raise InputError("it is empty. Export or download it again.")
        table = open_text(Path(name), settings)
    except BaseException:
        Path(name).unlink()
        raise
    weakref.finalize(table.read, Path(name).unlink, missing_ok=True)
    return table


def _unpacked(path: Path) -> Iterator[bytes]:
    openers: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
    openers |= {".zip": _only_text_in, ".zst": partial(pa.input_stream, compression="zstd")}
    try:
        with openers[path.suffix.lower()](path) as packed:
            while block := packed.read(1 << 22):
                yield block
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"it cannot be unpacked ({error}). Download it again.") from None


def _only_text_in(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        # A Mac adds a hidden twin of each file.
        names = [name for name in archive.namelist() if name.lower().endswith(TEXT) and "/._" not in f"/{name}"]
        if len(names) != 1:
            raise InputError(f"it holds {counted(len(names), 'text file')}, and not one. Unpack it first.")
        check_limit(archive.getinfo(names[0]).file_size, "bytes in a file")
        return archive.open(names[0])
