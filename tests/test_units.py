import pytest

from ridgeline import units


@pytest.mark.parametrize(
    ("value", "text"), [(0, "0"), (None, "?"), (0.9999, "1.00 s"), (0.01512, "15.1 ms"), (2.5e-6, "2.50 µs")]
)
def test_seconds(value, text):
    assert units.seconds(value) == text


def test_rates_are_decimal_and_caches_binary():
    assert (units.byte_rate(25e9), units.flop_rate(1.5e12)) == ("25.0 GB/s", "1.50 TFLOP/s")
    assert units.cache_size(48 * 1024) == "48 KiB"


def test_a_small_share_is_not_shown_as_zero():
    assert (units.percent(0.001), units.percent(0)) == ("<1%", "0%")
