"""Files as profilers, editors and killed jobs leave them."""

import gzip
import json
import struct
import tarfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from kineto import MM_FLOPS, Trace, noted, row, training

import ridgeline
from ridgeline import streams

lenient = pytest.mark.filterwarnings("ignore::ridgeline.RidgelineWarning")
reuses_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)


def load(tmp_path, data, name="trace.json"):
    (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return ridgeline.load(tmp_path / name)


@pytest.mark.parametrize(
    "save",
    [
        lambda t: t.text(indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda t: t.text().encode("utf-16"),
        lambda t: t.text(separators=(",", ":"), sort_keys=True),
        lambda t: json.dumps({"traceEvents": t.events} | t.header | {"more": [{"name": 1}, {"name": 2}]}),
        lambda t: json.dumps(t.header | {"traceEvents": t.events[::-1]}),
        lambda t: json.dumps(t.header | {"traceEvents": [{"unusual": 1} | event for event in t.events]}),
        lambda t: t.text().replace("}}]}", "}},]}"),
        lambda t: gzip.compress(t.text().encode()),
    ],
    ids=["windows", "utf-16", "sorted keys", "header last", "reversed", "other keys first", "trailing comma", "gzip"],
)
@pytest.mark.parametrize("chunk_bytes", [97, 2**18])
@pytest.mark.filterwarnings("error")
def test_every_way_of_saving_gives_the_same_profile(tmp_path, monkeypatch, save, chunk_bytes):
    clean = training().load(tmp_path)
    monkeypatch.setattr(streams, "CHUNK_BYTES", chunk_bytes)
    assert load(tmp_path, save(training())) == clean


def test_a_bare_list_of_events(tmp_path):
    assert load(tmp_path, json.dumps(training().events)).matmul_flops == 16 * MM_FLOPS


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (rb"C:\new\dir\k.cu", r"C:\new\dir\k.cu"),
        (b'say "hi", twice', 'say "hi", twice'),
        (b"ends with \\", "ends with \\"),
        (b"caf\xe9", "caf\ufffd"),
        (b"two\nlines", "two\nlines"),
    ],
)
@pytest.mark.parametrize("is_last", [False, True])
def test_broken_names_are_repaired(tmp_path, written, name, is_last):
    trace = training()
    trace.kernel("NAME", 5000, 7)
    if not is_last:
        trace.mm(6000)
    with pytest.warns(ridgeline.RidgelineWarning, match="repaired"):
        profile = load(tmp_path, trace.text().encode().replace(b"NAME", written))
    assert row(profile, name).time_s == pytest.approx(7e-6)
    assert profile.matmul_flops == (17 - is_last) * MM_FLOPS
    assert not noted(profile, "cut short")


@lenient
@pytest.mark.parametrize("value", ["nan", "-inf", ""])
def test_figures_that_json_has_no_word_for(tmp_path, value):
    trace = Trace(traceName="PATH")
    trace.mm(0)["args"]["est. achieved occupancy %"] = "VALUE"
    profile = load(tmp_path, trace.text().replace('"VALUE"', value).replace("PATH", r"C:\Users\me"))
    assert (profile.kernel_s, profile.hardware.name) == (pytest.approx(200e-6), "H100 SXM")


@lenient
def test_a_file_cut_anywhere_gives_its_whole_events(tmp_path):
    trace = Trace()
    for at in range(3):
        trace.kernel("k", 10 * at, 1)
    text = trace.text()
    for cut in range(text.index("}}") + 2, len(text)):
        profile = load(tmp_path, text[:cut])
        assert row(profile, "k").calls == text[:cut].count("}}")
        assert noted(profile, "cut short")


def test_a_cut_gzip_file(tmp_path):
    data = gzip.compress(training(steps=40).text().encode())
    with pytest.warns(ridgeline.RidgelineWarning, match="cut short"):
        assert 10 < load(tmp_path, data[: len(data) // 2], "trace.json.gz").steps < 30


def test_a_gzip_file_is_not_taken_for_a_tar_by_chance(tmp_path):
    """Its time stamp can make the first 512 bytes add up to the blank where a tar keeps its checksum."""
    data = gzip.compress(b" " * 2**26, mtime=0)
    stamps = (struct.pack("4b", *[total // 4] * 3, total - total // 4 * 3) for total in range(-500, 500))
    (unlucky,) = [each for stamp in stamps if 0 in tarfile.calc_chksums(each := data[:4] + stamp + data[8:])]
    with pytest.raises(ridgeline.InputError, match="expands more than"):
        load(tmp_path, unlucky)


def nested_ops():
    trace = Trace()
    for depth in range(2000):
        trace.op("aten::to", depth, 10_000 - 2 * depth)
    return trace.text()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "", "is empty"),
        (lambda: gzip.compress(b""), "is empty"),
        (lambda: '{"traceEvents": []}', "no PyTorch ops"),
        (lambda: '{"traceEvents": [{"ph": "X", "cat": "v8", "name": "gc", "ts": 1, "dur": 2}]}', "no PyTorch ops"),
        (lambda: "[1, 2, 3]", "no PyTorch ops"),
        (lambda: '{"nodes": [{"id": 1}]}', "not a profile or a trace"),
        (lambda: training(schemaVersion=2).text(), "Upgrade Ridgeline"),
        (lambda: training(schemaVersion="2.1", distributedInfo=[]).text(), "Upgrade Ridgeline"),
        (lambda: gzip.compress(b" " * 2**26), "expands more than"),
        (lambda: gzip.compress(b'{"traceEvents": [' + b'{"ph": "X"},' * 2**22), "expands more than"),
        (lambda: b"\x1f\x8b" + bytes(99), "damaged gzip"),
        (lambda: "[" * 10**6, "no PyTorch ops|nested too deeply"),
        (lambda: '{"traceEvents": [{"x": ' + "[" * 10**5 + "]" * 10**5 + "}]}", "nested too deeply"),
        (nested_ops, "nested more than"),
    ],
)
def test_what_is_no_trace_is_refused(tmp_path, make, message):
    with pytest.raises(ridgeline.InputError, match=message):
        load(tmp_path, make())


junk = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=6,
)


@lenient
@reuses_folder
@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 999), junk), min_size=1, max_size=6))
def test_junk_in_any_field_costs_only_its_own_event(tmp_path, damage):
    trace = training(steps=2)
    trace.collective(3000, 50)
    for event, field, value in damage:
        event = trace.events[event % len(trace.events)]
        inner = event["args"] if isinstance(event["args"], dict) else {}
        table, key = [*((event, k) for k in event), *((inner, k) for k in inner)][field % (len(event) + len(inner))]
        table[key] = value
    profile = trace.load(tmp_path)
    profile.save(tmp_path / "saved.json")
    assert ridgeline.load(tmp_path / "saved.json").kernel_s == profile.kernel_s > 500e-6


def test_no_metadata_reaches_a_report(tmp_path):
    trace = training(env={"TOKEN": "hush-1"}, traceName="/home/hush-2/t.json", host_name="hush-3")
    trace.events[2]["args"] |= {"Call stack": "/home/hush-4/a.py", "kernel_file": "/tmp/hush-5.py"}
    trace.event("python_function", "/home/hush-6/train.py(3): main", 0, 5000)
    trace.events.append({"ph": "M", "name": "process_name", "pid": 100, "args": {"name": "hush-7"}})
    profile = ridgeline.load(trace.write(tmp_path / "hush-8_4242.1700000000.pt.trace.json"))
    for name in ("out.json", "out.html"):
        profile.save(tmp_path / name)
        assert "hush-" not in (tmp_path / name).read_text()
