"""A machine's TOML file, as people write it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mpistream as ms
from mpistream._tools.model import machine_file, machines

CLEAN = machine_file.encode(machines.built_in("h200"))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("machine") / "ours.toml"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return machine_file.figures(machine_file.read(path))

    return read


def changed(key, value):
    return re.sub(rf"(?m)^{key} = .*", lambda _: f"{key} = {value}", CLEAN)


@pytest.mark.parametrize("name", machines.NAMES)
def test_a_built_in_machine_is_read_back_and_gives_each_figure_an_origin(read, name):
    system = machines.built_in(name)
    figures = machine_file.figures(system)
    assert read(machine_file.encode(system)) == pytest.approx(figures, rel=1e-4)
    assert all(re.match("(fitted|published|assumed): ", system.origins[key]) for key in figures)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n".join(reversed(CLEAN.splitlines())),
        changed("inter_bandwidth", '"400 Gbit/s"'),
        changed("inter_bandwidth", "' 400Gbps '"),
        changed("inter_bandwidth", '"5e4\u00a0MB/s"'),
        changed("intra_latency", '"4000 ns"'),
        changed("intra_latency", '"4 \u00b5s"'),
    ],
    ids=["windows", "reordered", "bits", "no-space", "hard-space", "nanoseconds", "micro-sign"],
)
def test_another_spelling_reads_like_the_clean_file(read, content):
    assert read(content) == pytest.approx(read(CLEAN))


BAD = [
    (changed("format", 2), "format, 2, is newer"),
    (changed("format", "true"), "must begin with `format = 1`"),
    (changed("format", '"1"'), 'format is "1", but the number must not be quoted'),
    (changed("format", "'2'"), 'format is "2", but the number must not be quoted'),
    (changed("ranks_per_node", '"8"'), 'ranks_per_node is "8", but the number must not be quoted'),
    (changed("nics_per_node", '" 4.0"'), 'nics_per_node is "4.0", but the number must not be'),
    (changed("inter_latency", '"2.5"'), "inter_latency = '2.5' must be a number and its unit"),
    ("", "must begin with `format = 1`"),
    (CLEAN.replace("nics_per_node", "nic_per_node"), "Did you mean nics_per_node"),
    (CLEAN.replace("handshake =", "#"), "lacks handshake"),
    (CLEAN + "\nhandshake = 1\n", r"not TOML.*line \d+"),
    (changed("inter_bandwidth", "25 GB/s"), "not TOML.*line 26.*plain spaces and quotes"),
    (CLEAN.encode("utf-16"), "not in UTF-8"),
    (CLEAN + "#" * (1 << 20), "limit of 1 MiB"),
    (changed("ranks_per_node", 0), "ranks_per_node = 0 must be a whole number from 1 to 256"),
    (changed("ranks_per_node", 2.5), "must be a whole number"),
    (changed("inter_bandwidth", 25e9), "inter_bandwidth = .* must be a number and its unit"),
    (changed("inter_bandwidth", '"12,5 GB/s"'), "must be a number and its unit"),
    (changed("inter_bandwidth", '"25 gb/s"'), "wrong unit"),
    (changed("inter_bandwidth", '"0 GB/s"'), "not plausible"),
    (changed("inter_latency", '"-2 us"'), "not plausible"),
    (changed("inter_latency", '"1e999 us"'), "not plausible"),
]


@pytest.mark.parametrize(("content", "message"), BAD, ids=[message for _, message in BAD])
def test_a_bad_file_is_named_with_its_cause(read, content, message):
    with pytest.raises(ms.UsageError, match=rf"ours\.toml.*{message}"):
        read(content)


@given(st.text("0123456789.e-+ GBbu/s\"'[]{}=\n", max_size=12), st.sampled_from(["{}", '"{} us"']))
def test_any_value_is_read_or_refused(read, text, form):
    try:
        figures = read(changed("inter_latency", form.format(text)))
    except ms.UsageError:
        return
    assert 0 < figures["inter_latency"] <= 0.5
