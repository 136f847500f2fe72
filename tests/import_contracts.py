"""A contract for import-linter that covers each new method and task without being told of it."""

from importlinter import Contract, ContractCheck, fields, output


class PrivateFolders(Contract):
    """Each package directly under one of `parents` is imported only from inside itself."""

    parents = fields.ListField(fields.StringField())

    def check(self, graph, verbose):
        breaches = []
        for parent in self.parents:
            for folder in graph.find_children(parent):
                inner_modules = graph.find_descendants(folder)
                if not inner_modules:
                    continue  # A single file, such as the contract that the folders share.
                inside = {folder, *inner_modules}
                for module in inside:
                    importers = graph.find_modules_that_directly_import(module) - inside
                    breaches += [f"{importer} -> {module}" for importer in importers]
        return ContractCheck(kept=not breaches, metadata={"breaches": sorted(breaches)})

    def render_broken_contract(self, check):
        for breach in check.metadata["breaches"]:
            output.print_error(breach)
