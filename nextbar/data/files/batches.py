"""Many files of prices: read on every core, remembered until they change, and their notes summarised."""

import hashlib
import os
import pickle
import re
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from pathlib import Path

from nextbar.data.files.appended import with_appended
from nextbar.data.files.reading import Reading, read_file
from nextbar.data.files.settings import Settings
from nextbar.errors import some
from nextbar.output import progress
from nextbar.output.storage import write_bytes

# Fewer files are read in about the time that it takes to start the processes.
MANY = 200

_MOST_WORKERS = 8
_MOST_ALIKE = 5


def read_each(labels: dict[Path, str], settings: Settings, cache: Path | None) -> Generator[Reading, None, None]:
    """Each file's reading, in order."""
    if len(labels) < MANY:
        yield from (read_file(file, label, settings) for file, label in labels.items())
        return
    # Much of the work is Python's, so threads would not help. Unlike the standard pool, loky's needs no main guard.
    from joblib.externals import loky

    code = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
    read = partial(_remembered, cache=cache, code=code.hexdigest()) if cache else read_file
    pool = loky.ProcessPoolExecutor(min(loky.cpu_count(), _MOST_WORKERS))
    try:
        readings = pool.map(partial(read, settings=settings), labels, labels.values(), chunksize=10)
        for done, reading in enumerate(readings, 1):
            progress.count("Read", done, len(labels))
            yield reading
    finally:
        pool.shutdown(kill_workers=True)


def _remembered(file: Path, label: str, settings: Settings, cache: Path, code: str) -> Reading:
    """A file has one entry, which holds while the bytes that it read, the settings and the reader stay the same."""
    entry = cache / hashlib.sha256(os.fsencode(file.absolute())).hexdigest()[:32]
    try:
        content, rules = file.read_bytes(), (label, repr(settings), code)
    except OSError:
        return read_file(file, label, settings)
    with suppress(Exception):  # Whatever is wrong with an entry, the file itself is still there.
        stamp, size, reading = pickle.loads(entry.read_bytes())
        begins_the_same = stamp == (hashlib.sha256(content[:size]).digest(), rules)
        if begins_the_same and size == len(content):
            return reading
        if begins_the_same and (longer := with_appended(reading, content, size, settings)):
            return longer
    reading = read_file(file, label, settings)
    with suppress(OSError):
        if file.read_bytes() == content:  # It may have been written to meanwhile.
            write_bytes(entry, pickle.dumps(((hashlib.sha256(content).digest(), rules), len(content), reading)))
    return reading


def summarised(notes: list[tuple[str, str]]) -> list[str]:
    """Each note after its file's label. A kind of note that many files have is given once, with a count."""
    kinds: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    for label, note in notes:
        # A note's first three plain words tell its kind.
        kinds.setdefault(tuple(re.findall(r"(?<!\S)([a-z]+?)s?\b", note)[:3]), []).append((label, note))
    told = []
    for alike in kinds.values():
        others = list(dict.fromkeys(label for label, _ in alike))[1:]
        if len(others) < _MOST_ALIKE:
            told += [f"{label}: {note}" for label, note in alike]
        else:
            told.append(f"{alike[0][0]}: {alike[0][1]} {len(others):,} more have a note like this: {some(others, 3)}.")
    return told
