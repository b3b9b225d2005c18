"""Output that appears whole or not at all."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from gpucycle.errors import GpucycleError, listing
from gpucycle.io.write.scratch import replacing, scratch_beside

FORMAT_VERSION = 1
_USUAL = ("cells.parquet", "groups.csv", "run.json", "report.html")


def check_out(
    out: str | os.PathLike[str], command: str = "annotate", names: Collection[str] = _USUAL
) -> Path:
    """Refuse a folder that cannot be written, or where ``names`` would replace the user's own files."""
    path = Path(os.path.realpath(Path(out).expanduser()))
    try:
        _check_folder(path, out, command, names)
    except OSError as error:
        raise GpucycleError(f"Cannot write {out}: {error.strerror}. Change -o.") from error
    return path


def _check_folder(path: Path, out: object, command: str, names: Collection[str]) -> None:
    if (path.exists() or path.is_symlink()) and not path.is_dir():
        raise GpucycleError(f"{out} is a file. Give -o a folder.")
    if others := [
        name for name in sorted({*names} - _earlier_files(path, command)) if (path / name).exists()
    ]:
        raise GpucycleError(
            f"{out} holds {listing(others)}, not from an earlier `gpucycle {command}`. Choose another -o."
        )
    nearest = next(folder for folder in (path, *path.parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise GpucycleError(f"Cannot write {out}: {nearest} is not a writable folder. Change -o.")


def _earlier_files(folder: Path, command: str) -> set[str]:
    try:
        run = json.loads((folder / "run.json").read_bytes())
        ours = run["format"] == "gpucycle-result" and run["command"] == command
        return {*run["files"], "run.json", "report.html"} if ours else set()
    except (OSError, ValueError, LookupError, TypeError):
        return set()


def write_run(folder: Path, run: Mapping[str, Any], command: str = "annotate") -> None:
    """Write ``run.json``. It lists the files beside it, which a later run of the command may replace."""
    files = sorted(entry.name for entry in folder.iterdir())
    head = {"format": "gpucycle-result", "format_version": FORMAT_VERSION, "command": command, "files": files}
    text = json.dumps({**head, **run, **head}, indent=1, default=_plain)
    (folder / "run.json").write_text(text + "\n", encoding="utf-8")


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


@contextmanager
def writing(out: str | os.PathLike[str], command: str = "annotate") -> Iterator[Path]:
    """Give a scratch folder, which becomes ``out`` if the block ends well. End it with :func:`write_run`."""
    path = check_out(out, command)
    if not path.exists():
        with replacing(path) as scratch:
            scratch.mkdir()
            yield scratch
        return
    # The folder and its other files stay. Once the new files are whole, the old ones are renamed out and
    # the new ones in. run.json leaves first and comes last, so it never stands beside a mixture.
    with scratch_beside(path / "result") as scratch:
        new, old = scratch / "new", scratch / "old"
        new.mkdir(parents=True)
        old.mkdir()
        yield new
        names = sorted((entry.name for entry in new.iterdir()), key="run.json".__eq__)
        check_out(out, command, names)
        earlier = _earlier_files(path, command) & {entry.name for entry in path.iterdir()}
        moves = [(path / name, old / name) for name in sorted(earlier, key="run.json".__ne__)]
        with ExitStack() as undo:
            for source, target in moves + [(new / name, path / name) for name in names]:
                source.rename(target)
                undo.callback(target.rename, source)
            undo.pop_all()
