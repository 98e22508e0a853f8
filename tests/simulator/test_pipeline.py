"""Windows worked out on paper, and what must hold on any topology."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pytest import approx

from ridgeline.records.simulation import VARIANTS
from ridgeline.simulator import data, events, topology
from ridgeline.simulator.attention import Attention
from ridgeline.simulator.evaluating import evaluate
from ridgeline.simulator.gemm import Gemm

# On the default topology, in ns: an operand is 4 KiB and an output 2 KiB.
LATENCY, READ, FETCH, GEMM, STORE, WRITE = 23, 16.17, 16, 16.384, 4, 8.17
DRAIN = STORE + LATENCY + WRITE
SLACK = 1 + 1e-9


def chip(**values):
    return topology.changed(topology.default(), {key.replace("_", ".", 1): value for key, value in values.items()})


def result(workload, variant, **values):
    return evaluate(chip(**values), workload, variant).result


@pytest.mark.parametrize(
    ("workload", "variant", "values", "window_ns", "limiter"),
    [
        (Gemm(1, 1, 1), "load_load", {}, FETCH + GEMM + DRAIN, "fill"),
        (Gemm(32, 64, 32), "ref_ref", {}, LATENCY + 2 * READ + FETCH + GEMM + DRAIN, "fill"),
        (Gemm(32, 64, 32, "gelu"), "load_load", {}, FETCH + GEMM + 5 * 1024 / 256 + DRAIN, "fill"),
        (Gemm(32, 3072, 32), "load_ref", {}, LATENCY + READ + FETCH + 48 * GEMM + DRAIN, "gemm"),
        (Gemm(32, 3072, 32), "ref_ref", {}, LATENCY + 96 * READ + FETCH + GEMM + DRAIN, "hbm"),
        (Gemm(32, 640, 32), "load_load", {"buffer_gbs": 128}, 10 * 64 + GEMM + 16 + LATENCY + WRITE, "buffer"),
        (Gemm(32, 64, 320, "relu"), "load_load", {"math_gflops": 8}, FETCH + GEMM + 10 * 128 + DRAIN, "math"),
        (
            Gemm(32, 640, 32),
            "load_ref",
            {"pe_tiles_in_flight": 1},
            10 * (LATENCY + READ + FETCH + GEMM) + DRAIN,
            "slots",
        ),
        # The values' product waits for the scores: 20 ns of MATH and a STORE. Dividing by the sums takes 4 ns.
        (Attention(1, 1, 32, 32, 32), "load_load", {}, 2 * (FETCH + GEMM) + 20 + STORE + 4 + DRAIN, "fill"),
    ],
)
def test_windows_on_paper(workload, variant, values, window_ns, limiter):
    row = result(workload, variant, **values)
    assert (row.window_ns, row.analytic_window_ns, row.limiter) == (approx(window_ns), approx(window_ns), limiter)


def test_pes_contend_only_where_they_share_a_stack():
    gemm = Gemm(128, 3072, 32)
    apart, together = (result(gemm, "ref_ref", pe_count=4, hbm_shared_by=size) for size in (1, 4))
    assert apart.window_ns == approx(result(Gemm(32, 3072, 32), "ref_ref").window_ns)
    assert together.window_ns == approx(LATENCY + 4 * 96 * READ + FETCH + GEMM + DRAIN)
    assert together.bytes == apart.bytes


@pytest.mark.parametrize(("split", "rows", "columns"), [("rows", 32, 128), ("columns", 64, 64)])
def test_the_operand_that_is_not_split_is_replicated(split, rows, columns):
    row = result(Gemm(64, 256, 128), "load_load", pe_count=2, pe_split=split)
    assert row.staged_bytes == 2 * 256 * (rows + columns)


def test_a_nearly_full_buffer_holds_tiles_back():
    tight, roomy = (result(Gemm(32, 640, 32), "load_ref", buffer_kib=kib) for kib in (40 + 6, 2048))
    assert (tight.slots, roomy.slots) == (1, 8)
    assert tight.window_ns == result(Gemm(32, 640, 32), "load_ref", pe_tiles_in_flight=1).window_ns


@pytest.mark.parametrize("workload", [Gemm(256, 256, 256), Attention(4, 1, 8, 2048, 32)])
def test_a_misfit_names_the_least_buffer_that_would_do(workload):
    row = result(workload, "load_load", buffer_kib=16)
    assert (row.window_ns, row.tflops, row.source) == (None, None, None)
    least = int(row.problem.split()[-1])
    assert [result(workload, "load_load", buffer_kib=kib).slots for kib in (least - 1, least)] == [0, 1]


def test_past_the_tile_limit_the_answer_is_analytic():
    within, past = (evaluate(chip(), Gemm(32, 3072, 32), "ref_ref", tile_limit=n).result for n in (48, 47))
    assert (within.source, past.source, past.stages) == ("simulated", "analytic", {})
    assert past.window_ns == past.analytic_window_ns == approx(within.window_ns)


def test_the_largest_shape_on_the_most_pes():
    row = result(Gemm(2**24, 2**24, 2**24), "ref_ref", pe_count=4096, hbm_shared_by=64)
    assert (row.source, row.tiles, row.limiter) == ("analytic", 2**56, "hbm")
    assert row.hbm_utilization == approx(16 / READ, rel=1e-4)


def test_grouped_heads_share_their_keys_and_a_mask_skips_tiles():
    grouped, plain = (result(Attention(8, kv_heads, 1, 256, 64), "load_ref") for kv_heads in (2, 8))
    assert grouped.flops == plain.flops == 4 * 8 * 256 * 64
    assert 4 * grouped.read_bytes == plain.read_bytes == 8 * 2 * 256 * 64 * 2
    causal = result(Attention(1, 1, 128, 128, 64, causal=True), "ref_ref")
    assert (causal.flops, causal.tiles) == (4 * 64 * sum(range(129)), (1 + 2 + 3 + 4) + 2 * (1 + 1 + 2 + 2))


def scaled(value):
    return st.floats(-4, 4).map(lambda power: value * 2**power)


sides = st.sampled_from([8, 12, 16, 32])
topologies = st.builds(
    chip,
    tile_m=sides,
    tile_k=sides,
    tile_n=sides,
    tile_dtype=st.sampled_from(["f32", "f16", "i8"]),
    pe_count=st.integers(1, 5),
    pe_split=st.sampled_from(["rows", "columns"]),
    pe_tiles_in_flight=st.integers(1, 12),
    gemm_tflops=scaled(1),
    math_gflops=scaled(256),
    buffer_kib=st.sampled_from([4, 16, 64, 2048]),
    buffer_gbs=scaled(512),
    buffer_shared_port=st.booleans(),
    dma_latency_ns=st.floats(0, 200),
    dma_request_ns=st.floats(0, 2),
    hbm_channel_gbs=scaled(32),
    hbm_shared_by=st.integers(1, 4),
)
sizes = st.integers(1, 70)
gemms = st.builds(Gemm, sizes, sizes, sizes, st.sampled_from([None, "relu", "gelu"]))
attentions = st.builds(
    lambda group, kv_heads, queries, past, dim, causal: Attention(
        group * kv_heads, kv_heads, queries, queries + past, dim, causal
    ),
    *(st.integers(1, most) for most in (3, 2, 16)),
    st.integers(0, 100),
    st.integers(1, 40),
    st.booleans(),
)


def grouped_by(spans, key):
    groups = defaultdict(list)
    for span in sorted(spans):
        groups[key(span)].append(span)
    return groups.values()


def in_turn(spans):
    return all(before.end_ns <= after.start_ns * SLACK for before, after in pairwise(spans))


@settings(max_examples=150)
@given(topologies, gemms | attentions, st.sampled_from(VARIANTS))
def test_any_topology(t, workload, variant):
    row, history = evaluate(t, workload, variant, carry=True)
    assume(history)
    engines, stages = history.engines, history.stages
    assert row.data_matches

    floor_ns = max(row.padded_flops / (1e3 * t.peak_tflops), row.bytes / t.peak_gbs)
    assert floor_ns <= min(row.window_ns, row.analytic_window_ns) * SLACK
    assert row.analytic_window_ns == approx(row.window_ns, rel=0.5)

    port = engines["fetch"] + engines["store"] * t.buffer.shared_port
    for spans in (port, engines["store"], engines["gemm"], engines["math"], engines["dma"]):
        assert all(map(in_turn, grouped_by(spans, lambda span: span.pe)))
    assert all(map(in_turn, grouped_by(engines["hbm"], lambda span: span.pe // t.hbm.shared_by)))

    # Every tile got through, and every byte that was counted moved once.
    assert len({(span.pe, span.tile) for span in stages["GEMM"]}) == len(stages["GEMM"]) == row.tiles
    moved = [sum(span.bytes for span in engines["hbm"] if span.stage == name) for name in ("DMA_READ", "DMA_WRITE")]
    assert moved == [row.read_bytes, row.write_bytes]

    # A slot holds one tile from its first stage to its last, and the slots in use fit the buffer.
    spans, shares = [span for each in stages.values() for span in each], workload.shares(t, variant)
    assert (min(spans).start_ns, max(span.end_ns for span in spans)) == (0, row.window_ns)
    for held in grouped_by(spans, lambda span: (span.pe, span.slot)):
        share, slots = shares[held[0].pe], held[0].slot + 1
        assert in_turn(held)
        assert [span.tile for span in held] == sorted(span.tile for span in held)
        assert slots <= t.pe.tiles_in_flight
        assert share.staged_bytes + slots * share.slot_bytes(t) <= 1024 * t.buffer.kib

    assert evaluate(t, workload, variant, carry=True) == (row, history)
    estimated = evaluate(t, workload, variant, tile_limit=0).result.engines
    for name, use in row.engines.items():
        assert (use.count, use.busy_ns) == (estimated[name].count, approx(estimated[name].busy_ns))


def carried(t, workload, variant, spoil=lambda tiles: tiles):
    arithmetic = workload.arithmetic(t)
    carrier = data.Carrier(t, arithmetic)
    shares = [replace(each, tiles=spoil(list(each.tiles())).__iter__) for each in workload.shares(t, variant)]
    events.simulate(t, shares, carrier)
    return carrier, arithmetic.matrices


@pytest.mark.parametrize("variant", VARIANTS)
def test_carried_values_equal_numpys_product_exactly(variant):
    _, matrices = carried(chip(pe_count=3, hbm_shared_by=2), Gemm(100, 130, 33), variant)
    np.testing.assert_array_equal(matrices["out"], matrices["a"] @ matrices["b"])


@pytest.mark.parametrize(
    ("workload", "spoil"),
    [
        (Gemm(64, 128, 64), lambda tiles: tiles[1:]),
        (Gemm(64, 128, 64), lambda tiles: [tiles[1], tiles[0], *tiles[2:]]),
        (Attention(1, 1, 32, 64, 32), lambda tiles: [tile._replace(needs=None) for tile in tiles]),
    ],
    ids=["a product is dropped", "an output is stored early", "scores are used before they exist"],
)
def test_a_broken_schedule_is_caught(workload, spoil):
    t = chip(pe_tiles_in_flight=1 if isinstance(workload, Gemm) else 8)
    assert carried(t, workload, "ref_ref")[0].matches()
    assert not carried(t, workload, "ref_ref", spoil)[0].matches()
