"""A workspace's small documents, by names such as `studies/NAME/study.yaml`. Each write is atomic."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from nextbar.output.storage import write_bytes


class Records(Protocol):
    @property
    def is_writable(self) -> bool: ...

    def read(self, name: str) -> bytes | None: ...

    def matching(self, pattern: str) -> dict[str, bytes]:
        """The documents whose names match, in order. A * stands for any text without a slash."""

    def write(self, name: str, content: bytes) -> None: ...

    def delete(self, name: str) -> None: ...

    def describe(self, name: str) -> str:
        """Where the document is, for a message."""


@dataclass(frozen=True)
class FolderRecords:
    """A file for each document, so that a user can read and edit them."""

    root: Path

    @property
    def is_writable(self) -> bool:
        return os.access(self.root, os.W_OK)

    def read(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def matching(self, pattern: str) -> dict[str, bytes]:
        names = sorted(path.relative_to(self.root).as_posix() for path in self.root.glob(pattern) if path.is_file())
        return {name: content for name in names if (content := self.read(name)) is not None}

    def write(self, name: str, content: bytes) -> None:
        write_bytes(self.root / name, content)

    def delete(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)

    def describe(self, name: str) -> str:
        return str(self.root / name)
