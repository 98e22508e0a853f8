"""An import-linter contract: within a tier, a package imports a sibling only along an edge that is named."""

from itertools import permutations

from importlinter import Contract, ContractCheck, fields, output


class SiblingImports(Contract):
    tiers = fields.ListField(subfield=fields.StringField())
    edges = fields.SetField(subfield=fields.StringField())

    def check(self, graph, verbose):
        found = {
            f"{importer} -> {imported}"
            for tier in self.tiers
            for importer, imported in permutations(tier.split(" : "), 2)
            if graph.direct_import_exists(
                importer=f"ridgeline.{importer}", imported=f"ridgeline.{imported}", as_packages=True
            )
        }
        faults = [f"{edge} isn't a named edge." for edge in sorted(found - self.edges)]
        faults += [f"{edge} is named, and no longer used." for edge in sorted(self.edges - found)]
        return ContractCheck(kept=not faults, metadata={"faults": faults})

    def render_broken_contract(self, check):
        for fault in check.metadata["faults"]:
            output.print_error(fault)
