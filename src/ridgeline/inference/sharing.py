"""How a model and its twins share tensors, while each keeps its own structure."""

import weakref
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from torch.compiler import is_dynamo_compiling


class Mirrored(dict[str, Any]):
    """A module's parameters or buffers. Replacing one replaces it in the module's twins; adding or removing doesn't.

    One table for all wouldn't do. Pruning and parametrising take `weight` out of it, and put the code that computes
    it on one module only.
    """

    shared_names: set[str]
    peers: "weakref.WeakValueDictionary[int, Mirrored]"

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        if not is_dynamo_compiling() and name in self.shared_names:
            for peer in list(self.peers.values()):
                if name in peer.shared_names and name in peer:
                    dict.__setitem__(peer, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has no twins, and a pickle of the original loads without Ridgeline."""
        return dict, (), None, None, iter(self.items())


def _joined(table: Mapping[str, Any], peers: "weakref.WeakValueDictionary[int, Mirrored]") -> Mirrored:
    new = Mirrored(table)
    new.shared_names, new.peers, peers[id(new)] = set(table), peers, new
    return new


def shared(table: Any) -> tuple[Any, Any]:
    """The table for the original to hold from now on, and its twin's."""
    if not table:
        return table, {}
    if type(table) in (dict, OrderedDict):
        table = _joined(table, weakref.WeakValueDictionary())
    if not isinstance(table, Mirrored):
        return table, table  # another library's, with behaviour of its own
    table.shared_names.update(table)
    return table, _joined(table, table.peers)
