import json

from support import require


def test_json_has_the_fixed_keys(cli):
    document = json.loads(cli("machine", "--json").stdout)
    assert document["peak_flops"]["fp32"] > 0
    assert list(document["bandwidth"]) == ["L1", "L2", "L3", "DRAM"]
    assert document["ridge"]["fp32"] == document["peak_flops"]["fp32"] / document["bandwidth"]["DRAM"]
    assert document["one_thread"]["threads"] == 1
    assert {"bf16", "fp16", "int8"} <= document["matmul"].keys()
    assert "torch" in document["system"]["versions"]
    assert "Ridge point" in cli("machine").stdout


def test_a_corrupt_cache_is_rebuilt(cli, tmp_path):
    require("cc")
    env = {"RIDGELINE_CACHE": str(tmp_path / "cache")}
    cli("machine", "--threads", 1, env=env)
    for path in (*tmp_path.glob("cache/*/*.so"), *tmp_path.glob("cache/*/*.json")):
        path.write_bytes(path.read_bytes()[:100])
    done = cli("machine", "--threads", 1, "--json", env=env)
    assert "damaged" in done.stderr
    assert json.loads(done.stdout)["method"].startswith("C probes")


def test_without_a_compiler_it_falls_back_and_says_so(cli):
    done = cli("machine", "--threads", 1, "--json", env={"CC": "no-such-compiler"})
    assert "Install gcc or clang" in done.stderr
    assert "library-measured" in json.loads(done.stdout)["method"]


def test_too_many_threads(cli):
    assert "Use at most" in cli("machine", "--threads", 100_000, status=2).stderr
