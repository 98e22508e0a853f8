"""What a report says when a part of the script was out of sight."""

OWN_PROFILER = (
    "The script runs its own torch.profiler, and only one can run at a time. Ridgeline gave way, and used the steps "
    "outside it. For all of them, switch that profiler off, or give its trace to ridgeline profile."
)
TOO_LONG = "A step runs too many ops, or too much Python, to be traced. Name a shorter one with --step."
NEVER_BEGAN = (
    "The script called no module, optimizer or backward pass. On a machine with a GPU, Ridgeline records nothing "
    "before one, to leave the choice of device to the script. Name its loop with --step FILE:LINE."
)
PROCESSES = (
    "The script started processes of its own, and their work isn't watched. If they are ranks, as those of "
    "mp.spawn are, start them with torchrun ... -m ridgeline run."
)
ELSEWHERE = "Some modules ran on other threads. Only the main thread's ops are in the report."
SKIPPED = "The script took {:,} steps, and --skip let them all pass."
UNCOUNTED = "Only the first {:,} steps were counted, to spare the rest."
PARTIAL = f"{TOO_LONG} The report covers only a part of the script."
NOT_REPEATED = "--step {} didn't come twice, so the whole script is one step."
