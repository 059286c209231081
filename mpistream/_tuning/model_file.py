"""Reads and writes a tuning model as JSON."""

import hashlib
import json
from pathlib import Path
from typing import Any

from mpistream._base.errors import UsageError
from mpistream._base.files import check_unquoted, read_bytes
from mpistream._tuning.model import DEVICES, Classifier, Contest, Model, Point, Range, Subject
from mpistream.patterns.collectives import ALGORITHMS

FORMAT = 1
LARGEST_FILE = 16 << 20
CANDIDATES = (*ALGORITHMS, "mpi", "nccl")
COLLECTIVES = ("allreduce", "reduce_scatter", "allgather", "bcast", "barrier")

_KIND = "mpistream tuning"


def encode(model: Model) -> bytes:
    header = {"kind": _KIND, "format": FORMAT, "digest": digest(model)}
    return json.dumps(header | {"classifiers": _entries(model)}, allow_nan=False).encode() + b"\n"


def _entries(model: Model) -> list[dict[str, Any]]:
    return [
        subject._asdict()
        | {
            "ranges": {name: extent._asdict() for name, extent in classifier.ranges.items()},
            "scales": classifier.scales,
            "points": classifier.points,
            "contests": [contest._asdict() for contest in classifier.contests],
        }
        for subject, classifier in sorted(model.items())
    ]


def digest(model: Model) -> str:
    """Hashes the content and not the file, so that a reformatted copy is the same model."""
    return hashlib.blake2b(
        json.dumps(_entries(model), sort_keys=True).encode(), digest_size=6
    ).hexdigest()


def read_model(path: Path) -> Model:
    data = read_bytes(path, LARGEST_FILE)
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged, or is not JSON: {error}") from None
    if not isinstance(content, dict) or content.get("kind") != _KIND:
        raise UsageError(f"{path} is not a model from `mpistream tune`")
    version = content.get("format")
    if type(version) is int and version > FORMAT:
        raise UsageError(
            f"{path} has format {version}, which is newer than this mpistream's ({FORMAT}): "
            "upgrade, or run `mpistream tune` again"
        )
    try:
        check_unquoted("its format", version)
        _one_of(version, (FORMAT,))
        model = dict(_classifier(entry) for entry in _list(content["classifiers"]))
        if content["digest"] != digest(model):
            raise ValueError("its content has changed since `mpistream tune` wrote it")
    except KeyError as error:
        raise UsageError(f"{path} is damaged: {error} is missing") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is damaged: {error}") from None
    return model


def _classifier(entry: Any) -> tuple[Subject, Classifier]:
    subject = Subject(_one_of(entry["device"], DEVICES), _one_of(entry["collective"], COLLECTIVES))
    ranges = {
        _one_of(name, CANDIDATES): Range(_counts(ends["least"], 4), _counts(ends["most"], 4))
        for name, ends in entry["ranges"].items()
    }
    points = [Point(*_counts(point, 3)) for point in _list(entry["points"])]
    contests = [
        Contest(
            _one_of(contest["first"], tuple(ranges)),
            _one_of(contest["second"], tuple(ranges)),
            _reals([contest["bias"]], 1)[0],
            _reals(contest["weights"], len(points)),
        )
        for contest in _list(entry["contests"])
    ]
    return subject, Classifier(ranges, _reals(entry["scales"], 4), points, contests)


def _one_of(value: Any, choices: tuple[Any, ...]) -> Any:
    if value not in choices:
        raise ValueError(f"{value!r:.40} is not one of {', '.join(map(str, choices))}")
    return value


def _list(value: Any, length: int | None = None) -> list[Any]:
    if not isinstance(value, list) or length not in (None, len(value)):
        raise ValueError(f"{value!r:.40} is not a list" + (f" of {length}" if length else ""))
    return value


def _counts(values: Any, length: int) -> list[int]:
    for value in _list(values, length):
        check_unquoted("a count", value)
        if type(value) is not int or not 0 <= value < 1 << 63:
            raise ValueError(f"{value!r:.40} is not a count")
    return list(values)


def _reals(values: Any, length: int) -> list[float]:
    for value in _list(values, length):
        check_unquoted("a weight", value)
        # Larger weights could overflow a sum.
        if type(value) not in (int, float) or not abs(value) < 1e30:
            raise ValueError(f"{value!r:.40} is not a weight")
    return [float(value) for value in values]
