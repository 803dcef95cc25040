"""Makes a file of the user's code whole by itself, with the modules beside it that it imports.

Their text goes into a comment at the file's end. So whatever stores, hashes or sends that file covers them too.
"""

import ast
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType

MOST_BYTES = 5_000_000
_MARK = b"\n# nextbar keeps this file's helper modules here: "


def read_with_helpers(file: Path) -> bytes:
    source, helpers = file.read_bytes(), dict[str, str]()
    waiting = [source]
    while waiting:
        for name in _imported(waiting.pop()):
            for path in _files_of(name, file.parent):
                if path != file and (key := path.relative_to(file.parent).as_posix()) not in helpers:
                    waiting.append(path.read_bytes())
                    helpers[key] = decode_source(waiting[-1])
        if sum(map(len, helpers.values())) > MOST_BYTES:
            raise ValueError(f"the modules beside it are over {MOST_BYTES:,} bytes, so install them as a package")
    return source.partition(_MARK)[0] + _MARK + json.dumps(helpers, sort_keys=True).encode() if helpers else source


def _imported(source: bytes) -> Iterator[str]:
    """The top-level names that the code imports. Running it reports any mistake in its syntax."""
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _files_of(name: str, folder: Path) -> list[Path]:
    """The files of the module or package of that name in `folder`, unless an installed one would be imported."""
    files = [file] if (file := folder / f"{name}.py").is_file() else sorted((folder / name).rglob("*.py"))
    if not files or name == "nextbar" or name in sys.stdlib_module_names:
        return []
    elsewhere = [entry for entry in sys.path if Path(entry).resolve() != folder.resolve()]
    return [] if PathFinder.find_spec(name, elsewhere) else files


class _Helpers(MetaPathFinder, Loader):
    def __init__(self, texts: dict[str, str], folder: Path) -> None:
        self.texts, self.folder = texts, folder

    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        stem = fullname.replace(".", "/")
        is_package = any(key.startswith(f"{stem}/") for key in self.texts)
        if not is_package and f"{stem}.py" not in self.texts:
            return None
        key = f"{stem}/__init__.py" if is_package else f"{stem}.py"
        spec = ModuleSpec(fullname, self, origin=str(self.folder / key), loader_state=key, is_package=is_package)
        spec.submodule_search_locations, spec.has_location = [str(self.folder / stem)] if is_package else None, True
        return spec

    def exec_module(self, module: ModuleType) -> None:
        import cloudpickle

        assert module.__spec__ is not None
        text = self.texts.get(module.__spec__.loader_state, "")
        exec(compile(text, str(module.__file__), "exec"), module.__dict__)
        # Dask workers and stored models cannot see these files.
        cloudpickle.register_pickle_by_value(module)
        module.__spec__ = module.__loader__ = None


@contextmanager
def importing_helpers(source: bytes, folder: Path) -> Iterator[None]:
    """Within the block, imports get the helper modules that `source` holds, and no other version of them."""
    if _MARK not in source:
        yield
        return
    finder = _Helpers(json.loads(source.partition(_MARK)[2]), folder)
    names = {key.removesuffix(".py").partition("/")[0] for key in finder.texts}
    others = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        # A notebook keeps the modules that it imported itself.
        sys.modules.update({name: module for name, module in others.items() if module.__spec__})
