"""llama.cpp, through the real llama-bench and through a stand-in for the Python package."""

import json
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support import require

from ridgeline import store, sysinfo
from ridgeline.errors import InputError
from ridgeline.llm import llama, runners
from ridgeline.llm.request import Request
from ridgeline.records import Samples

STAND_IN = Path(__file__).parent / "stand_in"


@pytest.fixture
def package(monkeypatch, tmp_path):
    """Gives the calls that it has had."""
    monkeypatch.setattr(runners, "find", runners.Package)
    monkeypatch.setenv("PYTHONPATH", str(STAND_IN))
    return lambda: list(map(json.loads, (tmp_path / "calls.jsonl").read_text().splitlines()))


def test_llama_bench_runs_a_file_and_a_quantisation_of_it(llm, tiny_gguf, tmp_path):
    require("llama-bench")
    (folder := tmp_path / "my models, old").mkdir()
    report = llm(shutil.copy(tiny_gguf, folder / "a, b.gguf"), "--quant", "f16,q8_0")
    wide, narrow = report["trials"]
    assert (report["name"], report["engine"]) == ("a, b.gguf", "llama.cpp (llama-bench)")
    assert (wide["variant"], narrow["variant"]) == ("F16", "Q8_0")
    assert narrow["weight_bytes"] / wide["weight_bytes"] == pytest.approx(34 / 64, rel=0.01)
    assert str(tmp_path) not in json.dumps(report)
    assert not any(store.cache_dir("gguf").iterdir())


def test_a_file_that_llama_cpp_refuses_gets_its_reason(llm, tiny_gguf, tmp_path):
    require("llama-bench")
    (tmp_path / "m.gguf").write_bytes(tiny_gguf.read_bytes().replace(b"blk.1.ffn_up", b"blk.1.ffn_xx"))
    assert "blk.1.ffn_up.weight" in llm("m.gguf", status=2)


def test_the_package_prefills_at_once_and_decodes_singly(llm, package, tiny_gguf):
    [trial] = llm(tiny_gguf, "--quant", "Q4_0", "--threads", 2, "--rounds", 1)["trials"]
    made, (_, settings), *calls = package()
    assert (made, trial["variant"], trial["threads"]) == (["quantise", 2], "Q4_0", 2)
    assert (settings["n_threads"], settings["n_threads_batch"], settings["n_gpu_layers"]) == (2, 2, 0)
    assert calls[4:] == [["reset"], ["eval", 8], ["reset"], *[["eval", 1]] * 4]


def test_a_model_that_does_not_add_up_is_measured_without_a_bound(llm, package, tiny_gguf, tmp_path):
    (tmp_path / "m.gguf").write_bytes(tiny_gguf.read_bytes().replace(b"blk.1.ffn_up", b"blk.1.ffn_xx"))
    report = llm("m.gguf", "-o", "m.html")
    [trial] = report["trials"]
    assert trial["decode"]["tokens_per_s"] > 0
    assert trial["bytes_per_token"] is trial["decode"]["bound_tokens_per_s"] is trial["decode"]["forecast_low"] is None
    assert "no bound or forecast for F16, because the work of its tensor 'blk.1.ffn_xx.weight'" in report["notes"][-1]
    assert "unknown" in (tmp_path / "m.html").read_text()


def test_a_crash_is_one_message(llm, package, tiny_gguf, monkeypatch):
    monkeypatch.setenv("STAND_IN_FAULT", "abort")
    assert "couldn't run tiny.gguf: ggml.c:1: GGML_ASSERT(n > 0) failed (Killed" in llm(tiny_gguf, status=2)


def test_ctrl_c_leaves_no_process_or_file(llm, package, tiny_gguf, monkeypatch, request):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    monkeypatch.setenv("STAND_IN_FAULT", "interrupt")
    before = set(psutil.Process().children())
    assert llm(tiny_gguf, "--quant", "Q4_0", status=130) == "Interrupted."
    assert psutil.wait_procs(set(psutil.Process().children()) - before, timeout=10)[1] == []
    assert not any(store.cache_dir("gguf").iterdir())


def test_a_gpu_needs_a_build_for_one(package, tiny_gguf):
    with pytest.raises(InputError, match="without a GPU backend"):
        runners.Package().time(tiny_gguf, Request("m", 8, 4, 1, "cuda:1", [], [], []), 1)


def test_rates_and_knees_follow_the_times(llm, tiny_gguf, monkeypatch):
    def time(path, request, threads):
        return Samples([2 / threads]), Samples([{1: 2.0, 2: 1.0, 4: 0.95}[threads]])

    monkeypatch.setattr(runners, "find", lambda: SimpleNamespace(name="paper", features=lambda: None, time=time))
    report = llm(tiny_gguf, "--threads", "4,1,2")
    two = report["trials"][1]
    assert (two["prefill"]["tokens_per_s"], two["decode"]["tokens_per_s"], two["decode"]["time_s"]) == (8, 4, 0.25)
    assert two["decode"]["forecast_low"] < two["decode"]["forecast_high"] <= two["decode"]["bound_tokens_per_s"]
    assert [(k["stage"], k["threads"], k["reached"]) for k in report["knees"]] == [
        ("prefill", 4, False),
        ("decode", 2, True),
    ]
    assert "can't tell which vector instructions" in report["notes"][0]


def test_threads_double_up_to_the_cores(monkeypatch):
    monkeypatch.setattr(sysinfo, "usable_cores", lambda: 6)
    assert llama.usual_threads() == [1, 2, 4, 6]


def test_a_build_that_lacks_the_cpus_vectors_is_named(monkeypatch):
    monkeypatch.setattr(sysinfo, "describe", lambda: SimpleNamespace(instruction_sets=["AVX2", "FMA"]))
    assert "this CPU's AVX2," in runners.vector_caveat("CPU : SSE3 = 1 | AVX2 = 0 | OPENMP = 1 |")
    assert runners.vector_caveat("CPU : SSE3 = 1 | AVX = 1 | AVX2 = 1 |") is None


@pytest.mark.parametrize("local", [True, False])
def test_without_llama_cpp_one_line_says_how_to_get_it(llm, tiny_gguf, monkeypatch, local):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    assert llm(tiny_gguf if local else "me/m-GGUF", status=2) == f"Error: {runners.ABSENT}"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--quant Q9", "--quant takes"),
        ("--batch 2", "are for transformers"),
        ("--prompt 129", "128 positions"),
        ("--threads 0", "numbers from 1 up"),
        ("--threads 5", "more than the 4 CPUs"),
        ("--engine vllm", "Unknown engine"),
        ("--engine transformers", "is for llama.cpp"),
        ("--device tpu", "Unknown device"),
        ("-o out.txt", "Can't tell what to write"),
    ],
)
def test_bad_options(llm, tiny_gguf, options, message):
    assert message in llm(tiny_gguf, *options.split(), status=2)
