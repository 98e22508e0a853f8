"""The cost model: an op's name and arguments -> its FLOPs and compulsory bytes."""

from ridgeline.cost import rules
from ridgeline.cost.registry import Rule, lookup, rule
from ridgeline.cost.traffic import Cost

__all__ = ["Cost", "Rule", "lookup", "rule", "rules"]
