"""Which transformers is installed. Its models' code changes between versions, and with it what can be traced."""

import transformers

INSTALLED = tuple(int(part) for part in transformers.__version__.split(".")[:2])
IS_OLD = INSTALLED < (5, 27)  # with which every family of decoders is checked against a real run
# For the end of a sentence that says what a model's code can't do.
ADVICE = f" (with transformers {transformers.__version__}: try 5.27 or later)" if IS_OLD else ""
