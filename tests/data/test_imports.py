from graphlib import TopologicalSorter

import grimp


def test_no_module_of_the_data_layer_imports_itself_by_way_of_others():
    graph = grimp.build_graph("pfp", cache_dir=None)
    graph.squash_module("pfp.data.formats")  # It imports each format's reader only when that is needed.
    modules = graph.find_descendants("pfp.data")
    imports = {module: graph.find_modules_directly_imported_by(module) & modules for module in modules}
    order = list(TopologicalSorter(imports).static_order())  # It raises for a circle, and names its modules.
    assert order.index("pfp.data.frame_storage") < order.index("pfp.data.table")
