"""Reading a graph that is a Python object: networkx's, a DataFrame, or a list of edges."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dnc._util.checks import SettingError, UserError
from dnc.tasks.graphs import edge_list
from dnc.tasks.graphs.edge_list import EdgeList, Row
from dnc.tasks.graphs.names import NamedGraph, clean, numbered

_NAME = "the graph"


def _text(cell: Any) -> str:
    """Returns a name. None and NaN are empty, as they would be in a file."""
    is_missing = not isinstance(cell, str) and str(cell) in ("None", "nan", "<NA>", "NaT")
    return "" if is_missing else clean(str(cell))


def _rows(rows: Iterable[Iterable[Any]], first: int) -> list[Row]:
    """Returns numbered rows of text."""
    return [(line, list(map(_text, row))) for line, row in enumerate(rows, first)]


def _of_networkx(graph: Any) -> list[list[Any]]:
    """Returns a header and rows, in which each attribute of the edges is a column."""
    edges = list(graph.edges(data=True))
    names = list(dict.fromkeys(name for *_, data in edges for name in data))
    return [["source", "target", *names], *([u, v, *map(data.get, names)] for u, v, data in edges)]


def _columns_of_list(rows: list[Row]) -> str:
    """Returns the columns of pairs, or of triples unless they seem to be in another order."""
    if (widths := {len(cells) for _, cells in rows}) == {2}:
        return "1,2"
    if widths != {3}:
        raise UserError(
            "A graph's edges must all be (source, target), or all be (source, edge, target)."
        )
    sources, names, targets = map(set, zip(*(cells for _, cells in rows), strict=True))
    numeric = [all(map(edge_list.VALUE.fullmatch, each)) for each in (sources, names, targets)]
    may_be_weighted = numeric[2] and numeric[0] == numeric[1]
    if may_be_weighted or not edge_list.ends_are_outside(sources, names, targets):
        raise SettingError(
            "The graph's edges may be (source, target, weight), or in another order. Give the "
            'places of the source, the edge and the target, as in @graph_columns="1,2,3", or '
            'those of the two ends alone, as in "1,2".'
        )
    return "1,2,3"


def read(graph: Any, options: EdgeList) -> NamedGraph:
    """Returns the graph, by the rules for a file. Line 1 is its first edge."""
    undirected, columns = options.undirected, options.graph_columns
    if hasattr(graph, "is_directed"):
        rows = _rows(_of_networkx(graph), 0)
        undirected = True if undirected is None and not graph.is_directed() else undirected
    elif hasattr(graph, "itertuples") and all(isinstance(name, str) for name in graph.columns):
        rows = _rows([graph.columns, *graph.itertuples(index=False)], 0)
    else:
        edges = graph.itertuples(index=False) if hasattr(graph, "itertuples") else graph
        # A mapping, such as networkx's view of its edges, says more than its keys do.
        is_list = isinstance(edges, Iterable) and not isinstance(edges, Mapping)
        edges = list(edges) if is_list else []
        if not (is_list and all(isinstance(edge, tuple | list | np.ndarray) for edge in edges)):
            raise UserError("A graph is a file, a networkx graph, a DataFrame or a list of edges.")
        rows = _rows(edges, 1)
        columns = columns or (_columns_of_list(rows) if rows else None)
    if not (rows and rows[-1][0]):
        raise UserError("The graph has no edges.")
    stated = EdgeList(graph_columns=columns, undirected=undirected, graph_as_is=options.graph_as_is)
    return numbered(_NAME, edge_list.edges(_NAME, iter(rows), stated, first=1 - rows[0][0]))
