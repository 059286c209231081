"""Training, the stored model, and the choices made from it."""

import json
import os
import statistics

import numpy as np
import pytest
from sklearn.svm import SVC

import mpistream as ms
from mpistream._runtime import settings
from mpistream._tools.tuning import training
from mpistream._tuning import model_file
from mpistream._tuning.dispatcher import Dispatcher
from mpistream._tuning.model import Point, Subject, features, kernel
from mpistream.patterns import cost
from mpistream.patterns.collectives import Call
from mpistream.patterns.topology import Topology

SUBJECT = Subject("host", "allreduce")
POINTS = [Point(8 << n, 1 << n, 1 << size) for n in range(6) for size in range(8, 27, 2)]


def made_up(point):
    """MPI wins for short vectors, and a ring for long ones on few ranks."""
    ranks, _, size = point
    return {
        "mpi": 5e-6 + size / 1e9,
        "recursive": 40e-6 + size / 4e9,
        "ring": 10e-6 * ranks + size / 10e9,
    }


TABLE = {point: made_up(point) for point in POINTS}


@pytest.fixture(scope="module")
def saved():
    return model_file.encode({SUBJECT: training.fit(TABLE)})


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("MPISTREAM_TUNING", str(tmp_path / "tuning.json"))

    def load(content):
        (tmp_path / "tuning.json").write_bytes(content)
        return Dispatcher.from_file(settings.read("TUNING"))

    return load


def choice(dispatcher, size, ranks=16, per_node=8, name="allreduce", on_gpu=False, mpi=True):
    return dispatcher.choose(Call(name, size), Topology.in_runs(ranks, per_node), on_gpu, mpi)


def test_the_model_chooses_between_its_points(load, saved):
    dispatcher = load(saved)
    choices = [choice(dispatcher, size, ranks=24) for size in (300, 300_000, 50_000_000)]
    assert choices == ["mpi", "recursive", "ring"]
    assert choice(dispatcher, 300, mpi=False) == "recursive"


@pytest.mark.parametrize(
    "outside",
    [{"size": 255}, {"ranks": 512}, {"per_node": 1}, {"name": "bcast"}, {"on_gpu": True}],
    ids=str,
)
def test_outside_its_range_the_cost_model_decides(load, saved, outside):
    query = {"size": 256} | outside
    assert choice(load(saved), 256) == "mpi"
    assert choice(load(saved), **query) == choice(Dispatcher({}), **query) != "mpi"


def test_without_a_model_the_cost_model_decides(monkeypatch):
    monkeypatch.setenv("MPISTREAM_TUNING", "")
    dispatcher, call, topology = (
        Dispatcher.from_file(settings.read("TUNING")),
        Call("allgather", 1 << 28),
        Topology.in_runs(64, 8),
    )
    assert dispatcher.statement == "no tuning model"
    assert dispatcher.choose(call, topology, True, True) == cost.cheapest(call, topology, cost.GPU)


def test_the_stored_sums_are_scikit_learns():
    located = features(POINTS)
    likeness = kernel(located, located, [0.2, 0.2, 0.1, 0])
    lead = np.log([TABLE[point]["mpi"] / TABLE[point]["ring"] for point in POINTS])
    bias, weights = training._separate(likeness, lead)
    machine = SVC(C=training._PENALTY, kernel="precomputed").fit(likeness, lead > 0, abs(lead))
    assert bias + likeness @ weights == pytest.approx(machine.decision_function(likeness))


def test_noisy_timings_stay_within_five_percent_when_held_out():
    rng = np.random.default_rng(0)
    noisy = {p: {a: t * rng.lognormal(0, 0.05) for a, t in TABLE[p].items()} for p in POINTS}
    slowdowns = training.held_out_slowdowns(noisy)
    assert len(slowdowns) == len(POINTS)
    assert 1 <= statistics.fmean(slowdowns) <= 1.05 < training.best_single(noisy)[1]


def test_held_out_points_really_are_unseen():
    table = {POINTS[0]: {"ring": 1, "mpi": 3}, POINTS[-1]: {"ring": 2, "mpi": 1}}
    assert sorted(training.held_out_slowdowns(table)) == [2, 3]
    assert training.held_out_slowdowns({POINTS[0]: table[POINTS[0]]}) == []


def test_a_few_routs_outweigh_many_near_ties():
    points = [Point(8, 1, 1000 + k) for k in range(20)]
    table = {p: {"ring": 1, "mpi": 0.99 if p.bytes % 5 else 40} for p in points}
    classifier = training.fit(table)
    assert {classifier.choose(point, ["mpi", "ring"]) for point in points} == {"ring"}


@pytest.mark.parametrize("points", [POINTS, [Point(16, 2, 256)]], ids=["many", "one"])
def test_one_winner_everywhere(load, points):
    classifier = training.fit({point: {"ring": 2, "recursive": 2, "mpi": 1} for point in points})
    assert choice(load(model_file.encode({SUBJECT: classifier})), 256) == "mpi"


def test_an_algorithm_is_not_chosen_beyond_its_timings():
    table = {p: {"ring": 2, "recursive": 3} | ({"mpi": 1} if p.bytes < 1e4 else {}) for p in POINTS}
    dispatcher = Dispatcher({SUBJECT: training.fit(table)})
    assert [choice(dispatcher, size) for size in (1000, 1 << 20)] == ["mpi", "ring"]


def test_the_statement_follows_the_content_and_not_its_layout(load, saved):
    resaved = json.dumps(json.loads(saved), indent=2, sort_keys=True).replace("\n", "\r\n")
    other = model_file.encode({SUBJECT: training.fit({p: TABLE[p] for p in POINTS[:9]})})
    assert (
        load(saved).statement == load(resaved.encode("utf-16")).statement != load(other).statement
    )


QUOTED = "is damaged: .* the number must not be quoted"
DAMAGE = {
    "cut": (lambda text: text[:200], "is damaged, or is not JSON"),
    "pickle": (lambda _: b"\x80\x04K\x01.", "is damaged, or is not JSON"),
    "deep": (lambda _: b"[" * 100_000, "is damaged, or is not JSON"),
    "other": (lambda _: b"[1]", "is not a model from `mpistream tune`"),
    "newer": (lambda text: text.replace(b'"format": 1', b'"format": 2'), "has format 2, .* newer"),
    "key": (lambda text: text.replace(b"scales", b"scale"), "is damaged: 'scales' is missing"),
    "name": (lambda text: text.replace(b'"ring"', b'"rung"'), "is damaged: 'rung' is not one of"),
    "nan": (lambda text: text.replace(b"0.125", b"NaN", 1), "is damaged: nan is not a weight"),
    "digit": (lambda text: text.replace(b"0.125", b"0.126", 1), "is damaged: its content has"),
    "quoted-format": (lambda text: text.replace(b'"format": 1', b'"format": "1"'), QUOTED),
    "quoted-count": (lambda text: text.replace(b"[8,", b'["8",', 1), QUOTED),
    "quoted-weight": (lambda text: text.replace(b"0.125", b'"0.125"', 1), QUOTED),
    "large": (lambda text: text + b" " * model_file.LARGEST_FILE, "is larger than the limit"),
}


@pytest.mark.parametrize(("damage", "message"), DAMAGE.values(), ids=DAMAGE)
def test_a_bad_model_names_the_file_and_the_cause(load, saved, damage, message):
    with pytest.raises(ms.UsageError, match=f"MPISTREAM_TUNING: .*tuning.json {message}"):
        load(damage(saved))


def test_a_missing_file_and_a_pipe_are_refused(load, tmp_path):
    with pytest.raises(ms.UsageError, match=r"tuning\.json: No such file"):
        Dispatcher.from_file(settings.read("TUNING"))
    os.mkfifo(tmp_path / "tuning.json")
    with pytest.raises(ms.UsageError, match="not a regular file"):
        Dispatcher.from_file(settings.read("TUNING"))
