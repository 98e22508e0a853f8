"""The book's chapters, which findings and the lab point to."""

from typing import NamedTuple

PORT = 8470  # where `ridgeline book` serves, if it is free


class Chapter(NamedTuple):
    number: int
    slug: str
    title: str
    gist: str

    @property
    def page(self) -> str:
        return f"{self.number:02}-{self.slug}.html"


_CONTENTS = (
    (
        "threads",
        "One operation over five numbers",
        "Each PyTorch op launches a kernel, and each launch has a fixed cost, however little work it holds.",
    ),
    (
        "memories",
        "Host and device memory",
        "The GPU has its own memory at the end of a slow link. Copying, and waiting for a copy, can outlast the work.",
    ),
    (
        "selecting",
        "Selecting rows and columns",
        "Memory is one line of numbers. A row is a stretch of it, and a column is a series of jumps.",
    ),
    (
        "strides",
        "Strides, views and packed copies",
        "A view only changes how an index becomes an address, and is free. A packed copy moves every byte twice.",
    ),
    (
        "sectors",
        "A warp's reads and their sectors",
        "Memory comes in whole pieces. Scattered reads pay for bytes that nobody uses, and waste its speed.",
    ),
    (
        "latency",
        "Hiding a wait with other warps",
        "A processor stays busy only while it has other work that is ready. With too little, it waits out every delay.",
    ),
    (
        "divergence",
        "Divergence",
        "The lanes of a warp share one instruction. When they disagree at a branch, the warp runs both sides.",
    ),
    (
        "reductions",
        "Reductions, shared memory and barriers",
        "Threads that combine their results must wait for one another, and everyone goes at the pace of the last.",
    ),
    (
        "tiles",
        "Tiled matmul",
        "A matmul is fast when it uses each value that it fetches many times. Its shape and layout decide that.",
    ),
    (
        "bits",
        "Fewer bits",
        "Narrow types move fewer bytes, and run far faster where the hardware has units for them, and only there.",
    ),
    (
        "attention",
        "Attention that stores less",
        "A result that goes out to memory and back can cost more than its arithmetic. Fusing avoids the trip.",
    ),
    (
        "inference",
        "What limits an inference step",
        "A decode step reads every weight to make one token, so bandwidth sets its pace, and not arithmetic.",
    ),
)
CHAPTERS = {number: Chapter(number, *entry) for number, entry in enumerate(_CONTENTS, 1)}
