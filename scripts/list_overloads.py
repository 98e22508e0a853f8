"""Lists the installed torch's ops, so that traces can be read without torch. Run it after upgrading torch:

python scripts/list_overloads.py > src/ridgeline/traces/overloads.json
"""

import json
from collections import defaultdict

import torch

LETTERS = {"Tensor": "T", "Optional[Tensor]": ".", "List[Tensor]": "L"}  # as traces/arguments.py reads them


def arguments(name: str, overload: str) -> list[torch._C.Argument]:
    return torch._C._get_schema(name, overload).arguments


overloads: dict[str, dict[str, bool]] = defaultdict(dict)
for full_name in sorted(torch._C._dispatch_get_all_op_names()):
    name, _, overload = full_name.partition(".")
    if name.startswith("aten::") and not any(each.is_out for each in arguments(name, overload)):
        pattern = "".join(LETTERS.get(str(each.type), "s") for each in arguments(name, overload))
        composite = torch._C._dispatch_has_kernel_for_dispatch_key(full_name, "CompositeImplicitAutograd")
        overloads[name][pattern] = overloads[name].get(pattern, True) and composite
print(json.dumps(overloads, separators=(",", ":")))
