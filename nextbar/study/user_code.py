"""Loads the classifiers and feature functions that a study names by import path."""

import hashlib
import re
import sys
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from nextbar.errors import InputError


def is_import_path(name: str) -> bool:
    return ":" in name or "." in name


def _split(path: str) -> tuple[str, str]:
    module, _, attribute = path.rpartition(":" if ":" in path else ".")
    return module, attribute


def source_file(path: str) -> Path | None:
    """The file of a `some/file.py:name` path; None for an importable module."""
    module, _ = _split(path)
    return Path(module) if module.endswith(".py") else None


def with_file(path: str, file: Path) -> str:
    return f"{file}:{_split(path)[1]}"


def anchor(path: str, folder: Path) -> str:
    """Make a path to a file in `folder` absolute, so that a scheduled run finds it from anywhere."""
    if not is_import_path(path):
        return path
    file = folder / (source_file(path) or _split(path)[0].replace(".", "/") + ".py")
    return with_file(path, file.resolve()) if file.is_file() else path


def short_name(path: str) -> str:
    """The name that tables and MLflow show: no folders."""
    file = source_file(path)
    return f"{file.stem}:{_split(path)[1]}" if file else path


def load(path: str) -> Any:
    module_name, attribute = _split(path)
    file = source_file(path)
    try:
        module = _run_file(file) if file else import_module(module_name)
        found = reduce(getattr, attribute.split("."), module)
    except Exception as error:
        cause = re.sub(r"module ._nextbar_user_\w+.", "the file", str(error))
        raise InputError(
            f"{path} does not load ({type(error).__name__}: {cause}). "
            "Write it as package.module:name, or as file.py:name for a file beside the study."
        ) from error
    if not callable(found):
        raise InputError(f"{path} is a {type(found).__name__}. Name a class or a function.")
    return found


def _run_file(file: Path) -> ModuleType:
    import cloudpickle

    source = file.read_bytes()
    # Named by content: an edited file is a new module, and a model's stored copy never meets today's version.
    name = f"_nextbar_user_{hashlib.sha256(source).hexdigest()[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(file)
        sys.path.append(str(file.parent))
        try:
            exec(compile(source, file, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            sys.path.remove(str(file.parent))
        # Dask workers and stored models cannot see this file.
        cloudpickle.register_pickle_by_value(module)
    return sys.modules[name]
