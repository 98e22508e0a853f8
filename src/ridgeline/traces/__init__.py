"""Reads the JSON that torch's profiler exports, without torch.

A trace can hold millions of events, so they become NumPy columns as they stream in. Only one example of each
distinct op is ever built as Python objects.
"""

import ridgeline.kernels.ops  # noqa: F401  # registers the rules of our own operators, which a trace may hold
