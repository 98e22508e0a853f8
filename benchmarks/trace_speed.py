"""`ridgeline profile TRACE --json` against `json.load` alone, each in a process of its own, in alternating runs.

The traces are real ones repeated to about 250 MB, with fresh times and ids. Targets: less time and less peak memory
than `json.load`, and at most twelve times the time for ten times the events.
"""

import gzip
import json
import statistics
import sys
import tempfile
from pathlib import Path

from harness import TRACES, Scorecard, measure, ratio_text

from ridgeline import units

SIZE_BYTES, ROUNDS = 250e6, 3
SOURCES = (
    "a100_train_cudagraph_nccl",
    "h100_qwen05b_infer",
    "mi300x_resnet_ddp_train",
    "v100_resnet50_train_2021",
    "multirank_train_rank0",
    "cpu_only_infer",
)
IDS = ("External id", "external id", "correlation", "Sequence number")


def repeat(source: str, copies: int | None, path: Path) -> int:
    """Writes that many copies, or the multiple of ten that comes nearest the size, and returns their number."""
    trace = json.loads(gzip.decompress((TRACES / f"{source}.json.gz").read_bytes()))
    events = trace.pop("traceEvents")
    timed = [event for event in events if event["ph"] == "X"]
    length = max(event["ts"] + event["dur"] for event in timed) - min(event["ts"] for event in timed) + 100
    copies = copies or 10 * max(1, round(SIZE_BYTES / len(json.dumps(events)) / 10))
    with path.open("w") as file:
        file.write(json.dumps(trace)[:-1] + ', "traceEvents": [')
        for done in range(copies):
            file.write("," * bool(done) + json.dumps(events)[1:-1])
            for event in events:
                event["ts"] = round(event["ts"] + length, 3)
                for key in IDS:
                    if event.get("args", {}).get(key):
                        event["args"][key] += 10**7
        file.write("]}")
    return copies


def main() -> None:
    card = Scorecard()
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large.json"), Path(folder, "small.json")
        ours = [sys.executable, "-m", "ridgeline", "profile", "--json"]
        peer = [sys.executable, "-c", "import json, os, sys; json.load(open(sys.argv[1])); os._exit(0)"]
        for source in sys.argv[1:] or SOURCES:
            repeat(source, repeat(source, None, large) // 10, small)
            runs = [[measure([*ours, large]), measure([*peer, large]), measure([*ours, small])] for _ in range(ROUNDS)]
            times = [own.time_s / other.time_s for own, other, _ in runs]
            memory = [own.peak_bytes / other.peak_bytes for own, other, _ in runs]
            growth = [own.time_s / tenth.time_s for own, _, tenth in runs]
            own = runs[-1][0]
            name = f"{source}, {units.size(large.stat().st_size)}"
            card.add(f"{name}, time", f"{units.seconds(own.time_s)}, {ratio_text(times)}", statistics.median(times) < 1)
            card.add(f"{name}, memory", f"{units.size(own.peak_bytes)}, {ratio_text(memory)}", max(memory) < 1)
            card.add(f"{name}, over a tenth of it", ratio_text(growth), statistics.median(growth) <= 12)
    card.finish()


if __name__ == "__main__":
    main()
