"""No module of Ponder imports itself, directly or through others."""

import grimp


def test_there_is_no_import_cycle():
    """Imports inside functions and under TYPE_CHECKING count.

    import-linter's own contract for cycles overlooks those that pass through an `__init__.py`.
    """
    graph = grimp.build_graph("ponder", cache_dir=None)
    cycles = {
        " -> ".join([module, *way_back])
        for module in graph.modules
        for imported in graph.find_modules_directly_imported_by(module)
        if imported != module and (way_back := graph.find_shortest_chain(imported, module))
        if module == min(way_back)
    }
    assert not cycles, "\n".join(["These imports form cycles:", *sorted(cycles, key=len)])
