"""A collective's time: a latency for each hop, and its bytes at a share of the slowest link that they cross."""

from typing import NamedTuple

import numpy as np

from ridgeline.cost.floors import USUAL_HOST_BANDWIDTH, USUAL_NODE, bus_factor
from ridgeline.forecast import coefficients
from ridgeline.forecast.gpu_kernels import Number, Terms
from ridgeline.records import Hardware

GIGABIT = 1e9 / 8


class Cluster(NamedTuple):
    """Nodes of one kind of GPU."""

    hardware: Hardware
    node_gpus: int  # that NVLink, or else PCIe, joins
    network: float  # bytes a second from each GPU to other nodes

    @staticmethod
    def of(hardware: Hardware, node_gpus: int | None = None, network_gbps: float | None = None) -> "Cluster":
        """Vendors' own nodes give each GPU a card of 200 Gb/s, or of 400 from Hopper on. Eight on PCIe share 200."""
        usual = (400 if hardware.peak_flops.get("fp8") else 200) if hardware.link_bandwidth else 25
        return Cluster(hardware, node_gpus or hardware.linked_gpus or USUAL_NODE, (network_gbps or usual) * GIGABIT)

    def route(self, op: str, ranks: int, stride: int = 1) -> "Route":
        """Among `ranks` GPUs that lie `stride` apart."""
        hardware, near = self.hardware, max(1, min(ranks, self.node_gpus // stride))
        link, nodes, sent = hardware.link_among(near), -(-ranks // near), bus_factor(op, ranks)
        # A ring leaves a node once for each of its cards. In an all-to-all every rank sends for itself.
        leaving = 1 - near / ranks if op == "all_to_all" else sent / near
        has_switch = bool(link and not hardware.peer_bandwidth)
        return Route(
            op=op,
            near=near,
            nodes=nodes,
            link_s=(near > 1) * sent / (link or hardware.host_bandwidth or USUAL_HOST_BANDWIDTH),
            network_s=(nodes > 1) * leaving / self.network,
            is_pcie=not link,
            switch_adds=has_switch and near > 4 and bool(hardware.peak_flops.get("fp8")),
            is_hopper=has_switch and bool(hardware.peak_flops.get("fp8")) and not hardware.peak_flops.get("fp4"),
        )

    def time_s(self, op: str, nbytes: Number, ranks: int, stride: int = 1, *, custom: bool = False) -> Number:
        """`nbytes` is the whole buffer, as nccl-tests counts it. `custom` is an engine's own all-reduce."""
        if ranks == 1:
            return 0 * nbytes
        terms = coefficients.load("gpu").classes["collective"].terms
        return collective_s(terms, self.route(op, ranks, stride), nbytes, custom)


class Route(NamedTuple):
    op: Number
    near: Number  # its ranks in one node
    nodes: Number
    link_s: Number  # for a byte of the buffer, at the links' full rate
    network_s: Number
    is_pcie: Number
    switch_adds: Number  # as NVLink's can from Hopper on
    is_hopper: Number


def collective_s(c: Terms, route: Route, nbytes: Number, custom: Number) -> Number:
    reduces, exchanges = route.op == "all_reduce", route.op == "all_to_all"
    share = np.where(reduces, c["reducing_share"] * np.where(route.switch_adds, c["switch_gain"], 1), c["link_share"])
    # Two GPUs have few channels between them, and many on PCIe share its root.
    share = np.where(route.is_pcie, c["pcie_share"] * (2 / route.near) ** c["pcie_crowding"], share)
    share = share * np.where(route.near == 2, c["pair_share"], 1) * np.where(route.is_hopper, c["hopper_share"], 1)
    wire_s = nbytes * np.maximum(route.link_s / share, route.network_s / c["network_share"])

    turns = np.where(reduces, 2, 1)
    hops = turns * (route.near - 1)
    ring_us = np.where(exchanges, c["exchange_us"] + hops * c["exchange_hop_us"], c["launch_us"] + hops * c["hop_us"])
    # An engine's own kernel has every rank read the others' buffers at once.
    is_direct = custom & (route.nodes == 1) & np.logical_not(route.is_pcie & (route.near > 2))
    near_us = np.where(is_direct, c["custom_us"] + hops * c["custom_hop_us"], ring_us)
    # Messages of middle size fill neither the pipeline nor every channel.
    filling_us = c["filling_us"] * wire_s / (wire_s + 1e-6 * c["filled_at_us"])
    near_us = (near_us + filling_us) * np.where(route.is_hopper, c["hopper_latency"], 1)
    return wire_s + 1e-6 * (near_us + turns * np.log2(route.nodes) * c["network_hop_us"])
