"""Expands paths, folders and globs into a list of files, and takes labels and symbols from the files' names."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from urllib.parse import unquote

from nextbar.data.files.names import clean_symbol
from nextbar.data.files.settings import LIMITS, LimitError, check_limit
from nextbar.errors import InputError, counted, some
from nextbar.output.credentials import is_url
from nextbar.study.user_code import is_function

TEXT = (".csv", ".tsv", ".tab", ".txt")
WORKBOOK = (".xlsx", ".xlsm")
PARQUET = (".parquet", ".pq")
FEATHER = (".feather", ".arrow")
PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")  # text, as in prices.csv.gz
_PLAIN = TEXT + WORKBOOK + PARQUET + FEATHER
# How Freqtrade, Binance, MetaTrader and people end the name of a file of intraday bars: BTC_USDT-1h, EURUSD_M5.
_BAR_LENGTH = re.compile(
    r"(?P<symbol>.+?)[-_ ,]+(?P<length>\d+[-_ ]?(s|m|mins?|minutes?|h|hr|hours?)|[MH]\d\d?|hourly|minute)"
    r"(-futures|-\d{4}-\d\d(-\d\d)?)?",
    re.IGNORECASE,
)


def expand(paths: Sequence[str | Path]) -> tuple[list[Path], list[str]]:
    """The files to read, each once, and notes on the files of other kinds that were skipped."""
    files: dict[Path, Path] = {}
    notes = []
    for path in paths:
        if not isinstance(path, str | PathLike) or not str(path).strip():
            raise InputError(
                f"Expected the path of a file, a folder or a glob, not {type(path).__name__} {path!r:.40}."
            )
        try:
            found_files, others = _files_at(Path(path).expanduser())
        except LimitError as error:
            raise InputError(f"{path}: {error}") from None
        except (OSError, RuntimeError) as error:
            raise InputError(f"{path!s:.200} cannot be opened: {getattr(error, 'strerror', error)}.") from None
        if others:
            notes.append(f"{path}: skipped {counted(len(others), 'item')} of other kinds: {some(others)}.")
        for file in found_files:
            files.setdefault(file.resolve(), file)
    if not files:
        raise InputError("No file was given. Name a file, a folder or a glob.")
    return list(files.values()), notes


def is_there(path: str) -> bool:
    """Whether a file, folder or glob has anything to read. A URL or a function is taken to have."""
    if is_url(path) or is_function(path):
        return True
    try:
        return bool(expand([path]))
    except InputError:
        return False


def _files_at(path: Path) -> tuple[list[Path], list[str]]:
    """The readable files at one path, folder or glob, and the names of the other entries there."""
    if path.is_file():
        return [path], []
    if path.is_dir():
        entries = _visible(path, "*")
        if not any(map(_is_price_file, entries)):
            entries = [entry for entry in _visible(path, "**/*") if not entry.is_dir()]
    elif path.exists():
        raise InputError(f"{path} is not a regular file. Save the prices to a file first.")
    elif re.search(r"[*?[]", str(path)):
        # Match from the deepest folder that exists, so that brackets in its name are not taken for a pattern.
        base = next(parent for parent in path.parents if parent.is_dir())
        entries = _visible(base, str(path.relative_to(base)))
        if not entries:
            raise InputError(f"No file matches {path}. Check the pattern and the current folder.")
    else:
        raise InputError(f"{path} does not exist. Check the spelling and the current folder.")
    # Beside other price files, a zip is more likely the archive that they came in.
    files = [entry for entry in entries if _is_price_file(entry)] or [
        entry for entry in entries if entry.suffix.lower() == ".zip" and entry.is_file()
    ]
    if not files:
        raise InputError(f"{path} holds no files that can be read. Those end in {', '.join(_PLAIN)}, .csv.gz or .zip.")
    read = set(files)
    return files, [entry.name for entry in entries if entry not in read]


def _visible(folder: Path, pattern: str) -> list[Path]:
    # Excel keeps a ~$ file beside a workbook that is open.
    hidden_name = re.compile(r"(^|/)(\.|~\$)")
    try:
        entries = (
            entry for entry in folder.glob(pattern) if not hidden_name.search(entry.relative_to(folder).as_posix())
        )
        visible_entries = list(islice(entries, LIMITS["files"] + 1))
    except ValueError as error:
        raise InputError(f"{folder / pattern}: {error}.") from None
    check_limit(len(visible_entries), "files")
    return sorted(visible_entries)


def _is_price_file(path: Path) -> bool:
    is_packed_text = path.suffix.lower() in PACKED and Path(path.stem).suffix.lower() in TEXT
    if is_packed_text and path.with_suffix("").exists():  # It has been unpacked beside itself.
        return False
    return (path.suffix.lower() in _PLAIN or is_packed_text) and path.is_file()


def file_labels(files: list[Path]) -> dict[Path, str]:
    """What to call each file in a message: its name, unless another has the same."""
    names = Counter(file.name for file in files)
    return {file: file.name if names[file.name] == 1 else str(file) for file in files}


def symbol_of(path: Path) -> str:
    """The file's name without its extension, or the value of a partition folder such as symbol=KO."""
    for folder in path.parent.parts[::-1]:
        if match := re.fullmatch(r"(?:symbol|ticker)=(.+)", folder, re.IGNORECASE):
            return clean_symbol(unquote(match[1]))
    name = path.stem if path.suffix.lower() in PACKED else path.name
    name = re.sub(r"\.(csv|tsv|tab|txt|dat|prn|xls[xm]?|parquet|pq|feather|arrow)$", "", name, flags=re.IGNORECASE)
    # Browsers save ^GSPC as %5EGSPC. Bytes that the locale could not decode would break every later step.
    return clean_symbol(unquote(name.encode(errors="surrogateescape").decode(errors="replace"))) or path.name


def split_bar_length(name: str) -> tuple[str, str]:
    """An intraday file's name as its symbol and the length of bar that it states, if any: ADBE and 5m for ADBE_5m."""
    found = _BAR_LENGTH.fullmatch(name)
    return (found["symbol"], found["length"]) if found else (name, "")
