"""Regret on metal-linalg's timings. Nothing here reads a clock, so every run gives the same figures."""

import pytest
from support import shared

from ridgeline.routing import calibration, chips, fitting, reading, slowing
from ridgeline.routing.estimating import Anchor
from ridgeline.routing.timings import summarise


def read(name):
    return reading.read([shared(f"routing/{name}.csv")])


@pytest.mark.parametrize(("name", "points"), [("m1_eigh", 174), ("m5pro_eigh", 197), ("m5pro_qr", 221)])
def test_cross_validated_regret(name, points):
    regret = fitting.cross_validate(read(name))
    assert regret.points == points
    assert regret.geomean <= 1.04


def test_from_an_m5_pro_to_an_m1():
    table, m5, m1 = chips.read(shared("routing/apple_chips.csv")), read("m5pro_eigh"), read("m1_eigh")
    anchor, target = Anchor(chips.find("M5 Pro", table), m5, slowing.kinds_of(m5.backends)), chips.find("M1", table)
    estimate, estimated = anchor.estimate(target)
    planned = calibration.plan(estimated, anchor.kinds, 8).named()
    eight = m1.take([at for at, point in enumerate(m1.named()) if point in planned])
    assert len(eight.points) == 8
    policies = fitting.fit(m5), estimate.policy, anchor.estimate(target, eight)[0].policy
    copied, blind_to_its_times, calibrated = (summarise(m1.regrets_of(policy)).geomean for policy in policies)
    assert blind_to_its_times <= 1.06 < copied
    assert calibrated <= 1.04


def test_a_spreadsheets_copy_gives_the_same_policy(tmp_path):
    header, *rows = shared("routing/m1_eigh.csv").read_text().replace(",", ";").replace(".", ",").splitlines()
    text = "\r\n".join(["Eigh on an M1;;;;;", ";;;;;", header.replace("ms", "MS"), *sorted(rows), ";;;;;"])
    (path := tmp_path / "m1_eigh.csv").write_bytes(text.encode("utf-16"))
    assert fitting.fit(reading.read([path])) == fitting.fit(read("m1_eigh"))
