"""Remedies that several findings share, each with what must hold for it to be offered.

A remedy is withheld where it is in force already, or where another finding would advise its opposite.
"""

from ridgeline.records import BETWEEN_OPS, Row
from ridgeline.records.contractions import MatmulSize
from ridgeline.roofline.evidence import Evidence, Rows

TILE = 64
MANY_ROWS = 4096  # of a matmul. More don't make it any more efficient


def either(*remedies: str | None, otherwise: str = "") -> str:
    """One sentence from those that apply."""
    text = ", or ".join(filter(None, remedies))
    return f"{text[0].upper()}{text[1:]}." if text else otherwise


def is_fused(row: Row) -> bool:
    """By a compiler or by hand, so that torch.compile would leave it as it is."""
    return not row.op.startswith("aten::") and row.op != BETWEEN_OPS


def _sizes(row: Row) -> list[MatmulSize]:
    return [size for size in row.contractions if isinstance(size, MatmulSize)]


def larger_batch(evidence: Evidence, why: str, rows: Rows | None = None) -> str | None:
    """Not after running out of memory, nor for a matmul whose batch is large."""
    sizes, sums_rows = (_sizes(rows.top), rows.top.phase == "backward") if rows else ([], False)
    counts = [max(size.batch * size.m, size.k * sums_rows) for size in sizes]
    if min(counts, default=0) >= MANY_ROWS or evidence.ran_out_of_memory:
        return None
    return f"{'serve more requests at once' if evidence.context.is_served else 'raise the batch'} {why}".strip()


def aligned_sizes(rows: Rows) -> str | None:
    """A weight's sizes, which the user can pad. The number of tokens is the data's."""
    odd = sorted({round(n) for size in _sizes(rows.top) for n in (size.n, size.k) if n % TILE and n > TILE})
    return f"pad {odd[0]:,} to a multiple of {TILE}, which fills the GPU's tiles" if odd else None


def compiling(evidence: Evidence, what: str, rows: Rows | None = None) -> str | None:
    """`what` is what it would do, as in "fuse them"."""
    if rows and is_fused(rows.top):
        return None
    if evidence.context.is_served:
        return (
            None if evidence.context.has_graphs else f"drop --enforce-eager or its like, so that the engine can {what}"
        )
    if evidence.is_compiled:
        return f"bring this code into the compiled region, to {what}: TORCH_LOGS=graph_breaks shows what keeps it out"
    return f"{what} with torch.compile"


def replaying(evidence: Evidence) -> str:
    if evidence.context.has_graphs:
        return "put more of the step into the graph that it replays"
    if evidence.context.is_served:
        return "let the engine replay CUDA graphs, which --enforce-eager or --disable-cuda-graph prevent"
    return "replay the step as a CUDA graph (torch.compile with mode='reduce-overhead')"
