"""The file in which a study is saved as it goes."""

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from mcfast.results import storage
from mcfast.studies.result import Study

SAVE_SECONDS = 1.0
SAVE_SHARE = 0.05  # of the time, at most: a large file is saved less often


class Journal:
    """Each save replaces the file whole, so no crash and no full disk can damage it.

    Attributes:
        stored: The study that the file held when it was opened.
    """

    def __init__(self, path: Path, drafts: Path) -> None:
        self._path, self._drafts, self._due = path, drafts, 0.0
        self.stored: Study | None = None
        if path.exists() and path.stat().st_size:
            self.stored = storage.load(path)
            if not isinstance(self.stored, Study):
                raise ValueError(f"{path} holds something that is not a study; give another path")

    def check_same(self, identity: dict[str, str]) -> None:
        theirs = self.stored.identity if self.stored else identity
        if different := [key for key in identity if theirs.get(key) != identity[key]]:
            raise ValueError(
                f"{self._path} holds a different study, which differs in {', '.join(different)}; "
                "give another path, or delete the file"
            )

    def save(self, study: Study) -> None:
        began = time.monotonic()
        try:
            # A folder of our own lets the next call clear the draft of a killed one.
            self._drafts.mkdir(exist_ok=True)
            study.save(self._drafts / "next")
            (self._drafts / "next").replace(self._path)
        except OSError as error:
            raise OSError(
                f"cannot save the study to {self._path}: {error.strerror or error}. The last save "
                "is intact, and the same call resumes from it"
            ) from error
        finally:
            shutil.rmtree(self._drafts, ignore_errors=True)
        self._due = began + max(SAVE_SECONDS, (time.monotonic() - began) / SAVE_SHARE)

    def save_if_due(self, study: Callable[[], Study]) -> bool:
        if due := time.monotonic() >= self._due:
            self.save(study())
        return due


@contextlib.contextmanager
def open_journal(path: storage.PathLike) -> Iterator[Journal]:
    storage.check_writable(path)
    file = Path(path).resolve()
    lock = filelock.FileLock(file.with_name(f".{file.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise ValueError(f"{path} is being written by another study that is running") from None
    try:
        yield Journal(file, file.with_name(f".{file.name}.drafts"))
    finally:
        lock.release()
