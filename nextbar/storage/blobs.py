"""Large files, in a folder or at any fsspec URL, behind one interface like `pathlib`'s."""

import posixpath
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeAlias

from nextbar.errors import InputError, NextbarError
from nextbar.output import capacity
from nextbar.output.credentials import is_url, masked, with_secrets
from nextbar.output.storage import atomic

if TYPE_CHECKING:
    from upath import UPath

Blob: TypeAlias = "Path | UPath"
# On these, an upload appears whole or not at all, and a rename is a second copy.
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss"}
_NO_CACHE: dict[str, Any] = {"use_listings_cache": False}  # Other machines write too.
MOST_REMOTE_FILES = 100_000


def open_storage(url: str) -> Blob:
    if not is_url(url) or url.startswith("file://"):
        return Path(url.removeprefix("file://"))
    from upath import UPath

    with _reaching(url):
        folder = UPath(with_secrets(url), **_NO_CACHE)
        folder.fs  # noqa: B018  Loads the driver.
    return folder


@contextmanager
def writing(target: Blob, *, read_only: bool = False) -> Iterator[Path]:
    """Yield a local path to write to. It becomes `target` only if the block ends without an error."""
    if isinstance(target, Path):
        with atomic(target) as partial:
            yield partial
        if read_only:
            target.chmod(0o444)
        return
    with TemporaryDirectory() as scratch:
        yield (local := Path(scratch, "blob"))
        if target.protocol in _OBJECT_STORES:
            target.fs.put_file(str(local), target.path)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        target.fs.put_file(str(local), unfinished := target.with_name(f".{uuid.uuid4().hex}.partial").path)
        target.fs.mv(unfinished, target.path)


def write_blob(target: Blob, content: bytes) -> None:
    with writing(target) as partial:
        partial.write_bytes(content)


@contextmanager
def downloaded(places: Sequence[Any]) -> Iterator[list[Any]]:
    """The same places, with a temporary local copy for each URL of a file, a folder or a glob."""
    if not any(map(is_url, places)):
        yield list(places)
        return
    with TemporaryDirectory() as scratch:
        yield [_download(one, Path(scratch, str(at))) if is_url(one) else one for at, one in enumerate(places)]


def _download(url: str, folder: Path) -> str:
    import fsspec

    with _reaching(url):
        system, path = fsspec.url_to_fs(with_secrets(url), **_NO_CACHE)
        is_one_file = "*" not in path and system.isfile(path)
        if is_one_file:
            found = {path: system.info(path)}
        else:
            found = system.glob(path, detail=True) if "*" in path else system.find(path, detail=True)
        sizes = {name: info.get("size") or 0 for name, info in found.items() if info["type"] == "file"}
        if not sizes:
            raise InputError(f"There is no file at {masked(url)}. Check the address, and that you may read it.")
        if len(sizes) > MOST_REMOTE_FILES:
            raise InputError(f"{masked(url)} holds over {MOST_REMOTE_FILES:,} files. Name a part of it.")
        capacity.require_disk(sum(sizes.values()), folder.parent, f"A copy of {masked(url)}", "Name a part of it.")
        base = posixpath.dirname(posixpath.commonprefix([*sizes]))
        copies = [folder / name[len(base) :].strip("/").partition("?")[0] for name in sizes]
        if not all(copy.resolve().is_relative_to(folder.resolve()) for copy in copies):
            raise InputError(f"{masked(url)} holds a name with .. in it. Rename it.")
        system.get(list(sizes), list(map(str, copies)))
    return str(copies[0] if is_one_file else folder)


@contextmanager
def _reaching(url: str) -> Iterator[None]:
    """Each driver has errors of its own, and their text may hold the secrets of the URL."""
    try:
        yield
    except NextbarError:
        raise
    except (ImportError, ValueError) as error:
        remedy = "Check the address. For S3, install nextbar's extra: pip install '.[team]'"
        raise InputError(masked(f"Cannot open {url}: {error}. {remedy}")) from None
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise NextbarError(masked(f"Cannot read {url} ({cause}). Check the address and the credentials.")) from None
