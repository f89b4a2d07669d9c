"""Graphs as Python objects, and `dnc.ask`."""

import networkx as nx
import numpy as np
import pytest
from helpers import write_graph

import dnc
from dnc.tasks import Traversal

NAMED = [("a", "red", "b"), ("b", "blue", "a"), ("b", "green", "c, d")]
PAIRS = [(source, target) for source, _, target in NAMED]
UNNAMED = [(source, f"to {target}", target) for source, target in PAIRS]


def edges_of(graph, **reading):
    read = Traversal().about(graph, **reading).read_graph()
    return sorted((read.nodes[s], read.edge_names[e], read.nodes[t]) for s, e, t in read.edges)


def test_lists_and_networkx_graphs_give_the_same_edges():
    labelled = nx.DiGraph((s, t, {"weight": 2.5, "label": e}) for s, e, t in NAMED)
    for graph in NAMED, iter(NAMED), np.array(NAMED), labelled, nx.MultiDiGraph(labelled):
        assert edges_of(graph) == NAMED
    weighted = nx.DiGraph((*pair, {"weight": 1}) for pair in PAIRS)
    for graph in PAIRS, nx.DiGraph(PAIRS), weighted:
        assert edges_of(graph) == UNNAMED
    assert edges_of(labelled, graph_columns="source,target") == UNNAMED
    both_ways = [*UNNAMED, ("c, d", "to b", "b")]
    assert edges_of(nx.Graph(PAIRS)) == edges_of(PAIRS, undirected=True) == both_ways
    assert len(edges_of(nx.grid_2d_graph(2, 3))) == 14


def test_a_data_frame_is_read_like_its_file():
    pandas = pytest.importorskip("pandas")
    assert edges_of(pandas.DataFrame(NAMED)) == NAMED
    frame = pandas.DataFrame(NAMED, columns=["From", "Line", "To"], index=[7, 8, 9])
    assert edges_of(frame[["To", "From", "Line"]]) == NAMED
    assert edges_of(frame[["From", "To"]]) == UNNAMED
    frame.loc[8, "To"] = None
    with pytest.raises(ValueError, match="line 2: expected a source, an edge and a target"):
        edges_of(frame)


@pytest.mark.parametrize("make", [list, nx.DiGraph])
def test_no_edge_is_taken_for_a_header_or_a_comment(make):
    assert len(edges_of(make([("# 1", "source"), ("source", "target"), ("from", "to")]))) == 3


def test_weighted_edges_are_not_taken_for_named_ones():
    weighted, numbered = [(*pair, 0.5) for pair in PAIRS], [(0, 1, 2), (1, 2, 3), (2, 3, 1)]
    for graph in weighted, numbered, [("a", "b", 1)], [(s, t, e) for s, e, t in NAMED]:
        with pytest.raises(ValueError, match="or in another order"):
            edges_of(graph)
    assert edges_of(weighted, graph_columns="1,2") == UNNAMED
    assert edges_of(numbered, graph_columns="1,2,3")[0] == ("0", "1", "2")
    assert edges_of([(0, "up", 1)]) == [("0", "up", "1")]


@pytest.mark.parametrize(
    "graph, reading, message",
    [
        ([], {}, "has no edges"),
        (nx.Graph(), {}, "has no edges"),
        (["ab", "bc"], {}, "a list of edges"),
        (nx.Graph(PAIRS).edges, {}, "a list of edges"),
        ([{"a", "b"}], {}, "a list of edges"),
        (PAIRS, dict(graph_columns=(1, 2)), "must be one text"),
        (7, {}, "a list of edges"),
        ([*PAIRS, *NAMED], {}, "must all be"),
        (PAIRS, dict(graph_columns="from,to"), "no header in which to find"),
        (PAIRS, dict(max_length=3), "max_length is no way to read a graph"),
    ],
)
def test_what_is_no_graph_is_refused(graph, reading, message):
    with pytest.raises(ValueError, match=message):
        edges_of(graph, **reading)


def test_a_model_is_asked_in_one_call():
    run = dnc.load_pretrained("dnc_traversal")
    for graph in NAMED, write_graph([(s, e, t.replace(",", "")) for s, e, t in NAMED]):
        answer = dnc.ask(run, "a", "red", "blue", graph=graph)
        assert answer.correct and answer.steps == answer.expected == NAMED[:2]
    assert not dnc.ask(run, "a", "red", "blue", graph=NAMED, memory_size=1).correct
    with pytest.raises(ValueError, match="A question needs graph"):
        dnc.ask(run, "a", "red")
    with pytest.raises(ValueError, match="graph needs a model trained with task=traversal"):
        dnc.ask(dnc.load_pretrained("dnc_babi"), "a", "red", graph=NAMED)
