"""A result's folder behind a URL, such as ``s3://bucket/out``."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpucycle.credentials import redact
from gpucycle.errors import GpucycleError
from gpucycle.results.manifest import RUN, earlier_files, encode_run, listed_files, refuse_others

_STAGING = ".gpucycle-partial"
_CLAIM = f"{_STAGING}/claim.json"
"""Lists the files of both runs while neither's ``run.json`` is in place, in case the run is killed then."""


class Bucket:
    """Object stores cannot rename a folder, so files are uploaded to a hidden one and moved one by one."""

    def __init__(self, url: str) -> None:
        from fsspec.core import url_to_fs

        self._url = url
        if url.lower().startswith(("http:", "https:")) or ("?" in url and "?" not in redact(url)):
            raise GpucycleError(
                f"Cannot write a folder to {url}: a web address or signed link is for reading. Give -o a "
                "local folder, or a bucket such as s3://bucket/out."
            )
        try:
            self._system, root = url_to_fs(url, use_listings_cache=False)
        except ImportError as error:
            raise GpucycleError(
                f"Writing to {url} needs another package ({error}). For s3:// and gs://, run "
                'pip install ".[cloud]" in your clone of gpucycle.'
            ) from None
        except Exception as error:
            raise GpucycleError(
                f"Cannot write to {url}: {error}. Give -o a local folder, or s3:// or gs://."
            ) from None
        self._root = root.rstrip("/")

    def check(self, command: str, names: Collection[str]) -> None:
        """Refuse to replace the user's own files, and find out by a small upload that writing is allowed."""
        with self._explained():
            if "/" in self._root.strip("/") and self._system.isfile(self._root):
                raise GpucycleError(f"{self._url} is a file. Give -o a folder.")
            others = {*names} - self._earlier(command)
            refuse_others(self._url, command, [n for n in others if self._system.exists(self._path(n))])
            self._make_staging()
            self._system.pipe_file(self._path(f"{_STAGING}/probe"), b"")
            self._system.rm_file(self._path(f"{_STAGING}/probe"))
            self._tidy()

    def receive(self, folder: Path, command: str) -> None:
        """Put the files of a local folder in the place of the earlier run's. ``run.json`` comes last."""
        names = sorted((file.name for file in folder.iterdir()), key=RUN.__eq__)
        self.check(command, names)
        with self._explained():
            try:
                self._make_staging()
                for name in names:
                    self._system.put_file(str(folder / name), self._path(f"{_STAGING}/{name}"))
                earlier = self._earlier(command)
                self._system.pipe_file(
                    self._path(_CLAIM), encode_run({}, command, sorted({*earlier, *names}))
                )
                for name in sorted(earlier, key=RUN.__ne__):
                    self._remove(name)
                for name in names:
                    self._system.mv(self._path(f"{_STAGING}/{name}"), self._path(name))
                self._remove(_CLAIM)
            finally:
                with suppress(Exception):  # The first error is the one to report.
                    self._tidy()

    def upload(self, file: Path) -> None:
        with self._explained():
            self._system.put_file(str(file), self._path(file.name))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _read(self, name: str) -> bytes:
        return bytes(self._system.cat_file(self._path(name)))

    def _remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._system.rm_file(self._path(name))

    def _earlier(self, command: str) -> set[str]:
        return earlier_files(self._read, command) | listed_files(self._read, command, _CLAIM)

    def _make_staging(self) -> None:
        """Some file systems have real folders. A bucket that does not exist is a mistake, and is not made."""
        top, slash, _ = self._root[1:].partition("/")
        if self._system.exists(self._root[:1] + top) or (self._root.startswith("/") and not slash):
            self._system.makedirs(self._path(_STAGING), exist_ok=True)

    def _tidy(self) -> None:
        """Remove uploads that were not moved into place, this run's or a killed one's."""
        for path in self._system.find(self._path(_STAGING)):
            if not path.endswith(_CLAIM):
                self._system.rm_file(path)
        with suppress(Exception):  # Object stores have no folder to remove, and each says so in its own way.
            self._system.rmdir(self._path(_STAGING))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except GpucycleError:
            raise
        except Exception as error:  # Each service's library has exceptions of its own.
            raise GpucycleError(
                f"Cannot write to {self._url}: {str(error).rstrip('.') or type(error).__name__}. Check the "
                "address and your permission to write there, or give -o a local folder."
            ) from None
