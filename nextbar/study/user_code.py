"""Loads the classifiers and functions that a study names by import path, and notices the files that they open."""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, reduce
from importlib import import_module
from numbers import Integral
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from nextbar.errors import InputError
from nextbar.output.credentials import masked
from nextbar.study.helper_modules import importing_helpers, read_with_helpers

_DATA_FILES = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".feather", ".xlsx", ".json", ".pkl", ".npy", ".gz", ".db")
_opened: ContextVar[set[str] | None] = ContextVar("opened", default=None)
# `rank:`, `net:` or `mean:` may stand before any feature, and may name a category: `rank(sector):`.
PEERS_PREFIX = re.compile(r"(?P<how>rank|net|mean)(?:\((?P<within>[^)]+)\))?:\s*", re.IGNORECASE)
COLUMN_PREFIX = re.compile(r"(?P<kind>column|category):\s*", re.IGNORECASE)
# Among models, `rule:` stands before a feature that is itself the score, and `rule:-` reverses it.
RULE_PREFIX = re.compile(r"\s*rule\s*:\s*(?P<minus>[-−])?\s*", re.IGNORECASE)
_FUNCTION = re.compile(r"(.+\.py|[A-Za-z_][\w.]+):[A-Za-z_][\w.]*")
# By the id of each shared workspace that is open: a function from a `stored_name` to that code.
code_stores: dict[str, Callable[[str], bytes | None]] = {}


@contextmanager
def watching_files(opened: set[str]) -> Iterator[None]:
    """Add to `opened` each data file that this thread opens. The look-ahead audit cannot test what is in those."""
    _install()
    token = _opened.set(opened)
    try:
        yield
    finally:
        _opened.reset(token)


@cache
def _install() -> None:
    # Python offers no way to remove such a hook, so there is one, and it is idle outside `watching_files`.
    sys.addaudithook(_note_opening)


def _note_opening(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("open", "sqlite3.connect") and (opened := _opened.get()) is not None:
        path = str(arguments[0])
        if path.lower().endswith(_DATA_FILES) and "site-packages" not in path and not path.startswith(sys.base_prefix):
            opened.add(path.rpartition(os.sep)[2])


@dataclass(frozen=True)
class UserCode:
    """A class or function with its file as it was when loaded, so that a later edit cannot reach a run under way."""

    path: str
    target: Any
    source: bytes | None  # None for an installed module

    @property
    def name(self) -> str:
        return short_name(self.path)


def is_import_path(name: str) -> bool:
    return ":" in name or "." in name


def is_function(place: object) -> bool:
    """Whether a source of data is a function, as in loader.py:bars, and not a file or a URL."""
    return isinstance(place, str) and "://" not in place and bool(_FUNCTION.fullmatch(place))


def stored_name(file: Path, source: bytes) -> str:
    """What a shared workspace calls a file of code. It depends on the content, and is the same on every machine."""
    return f"@{hashlib.sha256(source).hexdigest()[:16]}/{file.name}"


def _read(file: Path) -> bytes:
    stored = (store(file.as_posix()) for store in code_stores.values() if str(file).startswith("@"))
    return next(filter(None, stored), None) or read_with_helpers(file)


def _split(path: str) -> tuple[str, str]:
    module, _, attribute = path.rpartition(":" if ":" in path else ".")
    return module, attribute


def source_file(path: str) -> Path | None:
    """The file of a `some/file.py:name` path; None for an importable module."""
    if prefix := RULE_PREFIX.match(path) or PEERS_PREFIX.match(path):
        return source_file(path[prefix.end() :])
    module, _ = _split(path)
    return Path(module) if module.endswith(".py") else None


def with_file(path: str, file: Path) -> str:
    return f"{file}:{_split(path)[1]}"


def anchor(path: str, folder: Path) -> str:
    """Make a path to a file in `folder` absolute, so that a scheduled run finds it from anywhere."""
    if prefix := RULE_PREFIX.match(path):
        return prefix[0] + anchor_feature(path[prefix.end() :], folder)
    if not is_import_path(path) or COLUMN_PREFIX.match(path):
        return path
    file = folder / (source_file(path) or _split(path)[0].replace(".", "/") + ".py")
    return with_file(path, file.resolve()) if file.is_file() else path


def anchor_feature(setting: str, folder: Path) -> str:
    """Like `anchor`, for a feature, whose path may follow prefixes such as `rank:`."""
    if prefix := PEERS_PREFIX.match(setting):
        return prefix[0] + anchor_feature(setting[prefix.end() :], folder)
    return anchor(setting, folder)


def short_name(path: str) -> str:
    """The name that tables and MLflow show: no folders."""
    if prefix := RULE_PREFIX.match(path) or PEERS_PREFIX.match(path):
        return prefix[0] + short_name(path[prefix.end() :])
    file = source_file(path)
    return f"{file.stem}:{_split(path)[1]}" if file else path


@contextmanager
def without_exit() -> Iterator[None]:
    """Turn a `sys.exit()` in users' code into an error. It would otherwise end the whole run as a success."""
    try:
        yield
    except SystemExit as stop:
        raise RuntimeError(f"it called sys.exit({'' if stop.code is None else repr(stop.code)})") from None


def load(path: str, source: bytes | None = None) -> UserCode:
    """Load the class or function that `path` names. If `source` is given, it is run in place of the file on disk."""
    module_name, attribute = _split(path)
    file = source_file(path)
    try:
        with without_exit():
            if file:
                source = _read(file) if source is None else source
            module = _run_file(file, source) if file and source is not None else import_module(module_name)
        found = reduce(getattr, attribute.split("."), module)
    except Exception as error:
        cause = re.sub(r"module ._nextbar_user_\w+.", "the file", masked(str(error)))
        raise InputError(
            f"{path} does not load ({type(error).__name__}: {cause}). "
            "Write it as package.module:name, or as file.py:name for a file beside the study."
        ) from error
    if not callable(found):
        raise InputError(f"{path} is a {type(found).__name__}. Name a class or a function.")
    return UserCode(path, found, source)


def _run_file(file: Path, source: bytes) -> ModuleType:
    import cloudpickle

    # Named by content: an edited file is a new module, and a model's stored copy never meets today's version.
    name = f"_nextbar_user_{hashlib.sha256(source).hexdigest()[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(file)
        sys.path.append(str(file.parent))  # For compiled modules beside the file, and models stored without helpers.
        try:
            with importing_helpers(source, file.parent):
                exec(compile(source, file, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            sys.path.remove(str(file.parent))
        # Dask workers and stored models cannot see this file.
        cloudpickle.register_pickle_by_value(module)
    return sys.modules[name]


def describe(value: Any, depth: int = 4) -> Any:
    """A function or estimator as plain values, equal in any process, so that running it again is not a new try."""
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, Integral):  # NumPy's
        return int(value)
    if not depth:
        return type(value).__name__

    def inner(part: Any) -> Any:
        return describe(part, depth - 1)

    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, [inner(constant) for constant in value.co_consts]]
    if isinstance(value, FunctionType):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        read = [value.__globals__.get(name) for name in value.__code__.co_names]
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        return [describe(value.__code__, depth), *map(inner, (*defaults, *captured, *read))]
    if isinstance(value, list | tuple):
        return [describe(part, depth) for part in value]
    if isinstance(value, dict):
        return {str(key): inner(part) for key, part in value.items()}
    if hasattr(value, "get_params") and not isinstance(value, type):
        return [type(value).__name__, describe(value.get_params(deep=False), depth)]
    if hasattr(value, "func"):  # functools.partial
        return [describe(part, depth) for part in (value.func, value.args, value.keywords)]
    return getattr(value, "__name__", type(value).__name__)
