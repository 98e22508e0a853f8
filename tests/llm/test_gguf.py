"""The header reader, and the decoder that it describes."""

import random
import struct

import msgspec
import numpy as np
import pytest
from support import PAPER_CPU

from ridgeline.errors import InputError
from ridgeline.hardware import choice
from ridgeline.llm import gguf, gguf_decoder, llama, scoring
from ridgeline.llm.gguf import Gguf, Weight

C, F, V, L, HEADS, KV = 64, 128, 258, 2, 4, 32  # the tiny model; KV is the width of its keys
LAYER = 2 * C * C + 2 * C * KV + 3 * C * F


def matmul_flops(kernels):
    return sum(each.ops.matmul_flops for each in kernels)


def header(tensors=0, entries=0, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, entries)


def text(word):
    return struct.pack("<Q", len(word)) + word


def test_tensors_are_those_that_the_gguf_package_reads(gguf_package, tiny_gguf):
    theirs = gguf_package.GGUFReader(tiny_gguf).tensors
    ours = gguf.read(tiny_gguf)
    assert [(w.name, w.shape, w.kind, w.nbytes) for w in ours.weights] == [
        (t.name, tuple(t.shape), t.tensor_type.name, t.n_bytes) for t in theirs
    ]
    assert ours.mix == "F16"


def test_types_and_mixes_are_ggmls(gguf_package):
    for kind, sizes in gguf_package.GGML_QUANT_SIZES.items():
        if kind.name not in ("Q8_1", "Q8_K"):  # only activations have these
            assert gguf.TYPES[kind.value] == (kind.name, *sizes)
    for mix in gguf_package.LlamaFileType:
        assert mix.name == "GUESSED" or gguf.MIXES[mix.name.partition("_")[2]] == mix.value


@pytest.mark.parametrize(("code", "mix", "name", "nbytes"), [(42, 41, "Q2_0", 36), (43, 42, "F8_E4M3", 128)])
def test_types_that_are_newer_than_the_gguf_package(tmp_path, code, mix, name, nbytes):
    data = header(1, 1) + text(b"general.file_type") + struct.pack("<II", 4, mix)
    data += text(b"w") + struct.pack("<IQIQ", 1, 128, code, 0)
    (path := tmp_path / "new.gguf").write_bytes(data + bytes(-len(data) % 32 + nbytes))
    assert (gguf.read(path).nbytes, gguf.read(path).mix) == (nbytes, name)


def test_a_split_model_is_read_whole_from_any_part(gguf_package, tmp_path):
    writer = gguf_package.GGUFWriter(tmp_path / "m.gguf", "llama", split_max_tensors=1)
    writer.add_token_list([str(at) for at in range(2000)])
    writer.add_token_scores([0.5] * 2000)
    for name in "abc":
        writer.add_tensor(name, np.zeros((2, 34), np.uint8), raw_dtype=gguf_package.GGMLQuantizationType.Q8_0)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    file = gguf.read(tmp_path / "m-00002-of-00003.gguf")
    assert (file.path.name, file.nbytes, file.mix) == ("m-00001-of-00003.gguf", 3 * 68, "Q8_0")
    (tmp_path / "m-00003-of-00003.gguf").unlink()
    with pytest.raises(InputError, match=r"Can't read .*m-00003-of-00003"):
        gguf.read(file.path)


def test_flops_and_bytes_are_the_closed_forms(tiny_gguf, tiny_llama):
    model, T = gguf_decoder.describe(gguf.read(tiny_gguf)), 16
    engine = llama.ideal_engine(model, PAPER_CPU)
    assert model.parameters == tiny_llama.num_parameters()
    assert matmul_flops(engine.timed(1, T, T)) == 2 * T * L * LAYER + 2 * V * C + L * 4 * C * T * (T + 1) // 2
    short, long = (scoring.bytes_of(engine.timed(1, 1, context)) for context in (1, 101))
    assert long - short == 100 * L * 2 * KV * 2  # keys and values, in fp16
    assert 1 < short / (2 * (L * LAYER + V * C)) < 1.15  # the rest is activations


def test_a_token_reads_only_its_experts_and_every_latent_head():
    C, F, V, experts, chosen, item = 2048, 768, 1000, 64, 4, 18 / 32
    shapes = {"token_embd.weight": (C, V), "blk.0.attn_k_b.weight": (128, 512, 16)}
    shapes |= {"blk.0.ffn_up_exps.weight": (C, F, experts), "blk.0.ffn_up_exps.bias": (F, experts)}
    facts = {"general.architecture": "x", "x.block_count": 1, "x.embedding_length": C, "x.expert_used_count": chosen}
    model = gguf_decoder.describe(Gguf(None, facts, [Weight(*each, "Q4_0", item) for each in shapes.items()]))
    engine, active = llama.ideal_engine(model, PAPER_CPU), 128 * 512 * 16 + chosen * C * F
    assert matmul_flops(engine.timed(1, 10, 10)) == 2 * 10 * active + 2 * C * V
    assert scoring.bytes_of(engine.timed(1, 1, 1)) == pytest.approx(item * (active + C * V), rel=0.05)  # activations


def test_a_gpu_without_int8_arithmetic_widens_quantised_weights(tiny_gguf):
    file, gpu = gguf.read(tiny_gguf), choice.resolve("L4")
    file = file._replace(weights=[each._replace(kind="Q8_0", item_bytes=34 / 32) for each in file.weights])
    gpu = msgspec.structs.replace(gpu, peak_flops={"fp32": 1e13, "fp16": 2e13})
    assert {each.ops.dtype for each in llama.ideal_engine(gguf_decoder.describe(file), gpu).timed(1, 8, 8)} == {"fp16"}


DAMAGED = {
    "it is empty": b"",
    "doesn't start with GGUF": b"PK\x03\x04" + bytes(100),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "ends within its header": header()[:10],
    "version 50331648": header(version=3 << 24),
    "no tensors": header(),
    f"impossible count, {2**60}": header(tensors=2**60),
    f"impossible count, {2**40}": header(entries=1) + struct.pack("<Q", 2**40),
    f"impossible count, {2**50}": header(entries=1) + text(b"k") + struct.pack("<IIQ", 9, 8, 2**50),
    "unknown type 77": header(entries=1) + text(b"k") + struct.pack("<I", 77),
    "nests arrays": header(entries=1) + text(b"k") + struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 2000,
    "alignment": header(entries=1) + text(b"general.alignment") + struct.pack("<II", 4, 0),
    "impossible shape": header(tensors=1) + text(b"w") + struct.pack("<IQQIQ", 2, 2**60, 2**60, 0, 0),
    "the type 99, which is newer": header(tensors=1) + text(b"w") + struct.pack("<IQIQ", 1, 8, 99, 0),
    "the type 31, which llama.cpp has dropped": header(tensors=1) + text(b"w") + struct.pack("<IQIQ", 1, 8, 31, 0),
    "truncated": header(tensors=1) + text(b"w") + struct.pack("<IQIQ", 1, 1000, 0, 0),
    "holds no decoder": header(tensors=1) + text(b"w") + struct.pack("<IQIQ", 1, 8, 0, 0) + bytes(64),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_bad_file_gets_one_message(llm, tmp_path, cause):
    (tmp_path / "bad.gguf").write_bytes(DAMAGED[cause])
    assert cause in llm("bad.gguf", status=2)


def test_a_file_that_is_cut_anywhere_is_refused(tiny_gguf, tmp_path):
    data = tiny_gguf.read_bytes()
    for end in (*range(0, 6000, 53), len(data) // 2, len(data) - 1):
        (path := tmp_path / "cut.gguf").write_bytes(data[:end])
        with pytest.raises(InputError):
            gguf.read(path)


def test_random_damage_is_refused_or_costed(tiny_gguf, tmp_path):
    data, rng, refused = tiny_gguf.read_bytes(), random.Random(0), 0
    facts_end, tensors = data.index(b"tokenizer.ggml.tokens"), data.index(b"token_embd.weight")
    for _ in range(300):
        damaged = bytearray(data)
        damaged[rng.choice((rng.randrange(facts_end), tensors + rng.randrange(1200)))] = rng.randrange(256)
        (path := tmp_path / "damaged.gguf").write_bytes(damaged)
        try:
            assert scoring.bytes_of(
                llama.ideal_engine(gguf_decoder.describe(gguf.read(path)), PAPER_CPU).timed(1, 8, 8)
            )
        except InputError:
            refused += 1
    assert 0 < refused < 300
