"""Findings: what is slow, how far from the limit, and what to try.

Detectors run from the most specific cause to the least, and a row is explained by one of them only.
"""

from ridgeline.records import Finding
from ridgeline.roofline.evidence import Evidence
from ridgeline.roofline.findings import arithmetic, gpu, host, kernels, passes

DETECTORS = (
    gpu.starved,
    gpu.waits_for_host,
    gpu.straggler,
    gpu.exposed_communication,
    gpu.transfers,
    gpu.nameless_kernels,
    gpu.fp32_off_tensor_cores,
    arithmetic.emulated_dtype,
    arithmetic.unfused_attention,
    arithmetic.streamed_weights,
    passes.unfused_optimizer,
    passes.fusable_chains,
    passes.foldable_batch_norm,
    passes.copies,
    gpu.tiny_kernels,
    host.tiny_ops,
    host.uncosted,
    kernels.top_rungs,
    arithmetic.slow_contractions,
    passes.slow_passes,
    host.page_faults,
    host.idle_cores,
)


def find(evidence: Evidence) -> list[Finding]:
    findings = [
        evidence.claim(finding)
        for detect in DETECTORS
        for finding in detect(evidence)
        if evidence.worth_saying(finding.at_stake_s)
    ]
    return sorted(findings, key=lambda finding: finding.at_stake_s, reverse=True)
