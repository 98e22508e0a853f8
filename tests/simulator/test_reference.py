"""The default topology against the figures published for the kernbench simulator."""

import pytest
from pytest import approx

from ridgeline.simulator import shapes, sweeping, topology

STREAMING = ("load_ref", "ref_ref")


@pytest.fixture(scope="module")
def rows():
    sweep = sweeping.run(sweeping.Plan(topology.default(), dict.fromkeys(shapes.gemms([shapes.DEFAULT]), 1)))
    return {(row.name, row.variant): row for row in sweep.rows}


def test_eight_shapes_are_simulated_in_three_stagings(rows):
    assert [row.source for row in rows.values()] == ["simulated"] * 24
    assert {name for (name, _), row in rows.items() if row.under_tile} == {"32x32x32", "8x128x128", "128x8x128"}


@pytest.mark.parametrize(("variant", "tflops"), [("load_ref", 7.18), ("ref_ref", 3.83)])
def test_a_deep_product(rows, variant, tflops):
    assert rows["32x3072x32", variant].tflops == approx(tflops, rel=0.015)


def test_deep_and_shallow_products_fill_hbm(rows):
    assert min(rows[name, v].hbm_utilization for name in ("32x3072x32", "128x8x128") for v in STREAMING) > 0.85


def test_small_products_are_mostly_fill(rows):
    assert rows["32x32x32", "load_ref"].efficiency == approx(0.077, abs=0.002)
    shares = [rows[f"32x{k}x32", variant].hbm_utilization for k in (32, 64, 128) for variant in STREAMING]
    assert (min(shares), max(shares)) == approx((0.22, 0.46), abs=0.01)


def test_the_closed_form_agrees_across_the_sweep(rows):
    for row in rows.values():
        assert row.analytic_efficiency == approx(row.efficiency, abs=0.014 if row.variant == "load_ref" else 0.02)


def test_bytes_are_padded_and_flops_are_not(rows):
    row = rows["128x8x128", "ref_ref"]
    assert (row.tiles, row.read_bytes, row.write_bytes) == (16, 16 * 8192, 16 * 2048)
    assert (row.flops, row.padded_flops) == (2 * 128 * 8 * 128, 2 * 128 * 64 * 128)
    assert row.tflops == approx(row.flops / row.window_ns / 1e3)
    assert row.hbm_utilization == approx(16 * 10240 / 256 / row.window_ns)


def test_stages_are_counted_and_merged(rows):
    row = rows["32x3072x32", "load_ref"]
    counts = {"DMA_READ": 48, "FETCH": 48, "GEMM": 48, "MATH": 0, "STORE": 1, "DMA_WRITE": 1}
    assert {name: use.count for name, use in row.stages.items()} == counts
    assert row.engines["gemm"].occupancy == approx(48 * 16.384 / row.window_ns)
    assert row.stages["DMA_READ"].wall_ns < row.window_ns < row.stages["DMA_READ"].busy_ns
