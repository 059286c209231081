"""Output files: checked before a run, and replaced only once they are complete."""

import codecs
import csv
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import mpistream as ms
from mpistream._base import extras
from mpistream._base.files import draft_for

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def check_writable(path: Path) -> None:
    try:
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            raise ms.UsageError(f"cannot write {path}: it exists, and is not a writable file")
        tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except OSError as error:
        raise ms.UsageError(f"cannot write {path}: {error.strerror}") from None


def check_drawable(path: Path) -> None:
    extras.require("plot", f"drawing {path}")


def check_plot(path: Path) -> None:
    check_writable(path)
    check_drawable(path)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    target, draft = draft_for(path, secrets.token_bytes(6))
    try:
        try:
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ms.UsageError(f"cannot write {path}: {error.strerror or error}") from None


def save_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with replacing(path) as file:
        csv.writer(codecs.getwriter("utf-8")(file), lineterminator="\n").writerows(rows)


def save_figure(path: Path, figure: "Figure", dpi: int = 100) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=dpi)
