"""Writes that happen wholly or not at all, and locks that end with their process."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO

from knotwork_service.errors import CannotStore


class Disk:
    """The data folder. Each process drafts in a scratch folder of its own, which the next to start clears."""

    def __init__(self, root: Path) -> None:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._root = root.resolve()
        self._scratch = self.folder("scratch") / token_hex(8)
        with self.locked():
            for abandoned in self._scratch.parent.iterdir():
                if abandoned.is_dir() and not is_held(abandoned):
                    _erase(abandoned)
            self._scratch.mkdir()
            self._hold = hold(self._scratch)

    def close(self) -> None:
        _erase(self._scratch)
        self._hold.close()

    def folder(self, name: str) -> Path:
        (self._root / name).mkdir(exist_ok=True)
        return self._root / name

    def locked(self) -> BinaryIO:
        """For `with`: makes a read and the write that follows one step, for every thread and process."""
        return hold(self._root)

    @contextmanager
    def draft(self, target: Path) -> Iterator[Path]:
        """A path at which to write a file or a folder of files. Once safely on disk, it becomes `target`."""
        draft = self._scratch / token_hex(8)
        try:
            yield draft
            for path in [*(draft.iterdir() if draft.is_dir() else ()), draft]:
                _sync(path)
            draft.replace(target)
        except OSError as error:
            raise CannotStore(
                f"The server cannot write to its data folder ({error.strerror or error}), so nothing was "
                "stored. If the disk is full, delete models or data sets."
            ) from None
        finally:
            _erase(draft)
        _sync(target.parent)

    def write(self, target: Path, content: str) -> None:
        with self.draft(target) as draft:
            draft.write_text(content, encoding="utf-8")

    def remove(self, target: Path) -> None:
        """Raises FileNotFoundError."""
        doomed = target.replace(self._scratch / token_hex(8))
        _sync(target.parent)
        _erase(doomed)


def hold(folder: Path) -> BinaryIO:
    """Lock a folder until the file that is returned is closed, or the process dies."""
    lock = (folder / "lock").open("ab")
    fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


def is_held(folder: Path) -> bool:
    try:
        with (folder / "lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError) as error:
        return isinstance(error, BlockingIOError)
    return False


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _erase(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
