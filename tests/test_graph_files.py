"""A user's own graph: reading it, and asking about it."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import GRAPHS, random_params, write_graph

import dnc
from dnc.tasks import Inference, ShortestPath, Traversal, _graph_file, _inference

ROWS = [("King's Cross", "north", "Café, Old"), ("Café, Old", "south", "007")]
CLEAN = 'source,edge,target\nKing\'s Cross,north,"Café, Old"\n"Café, Old",south,007\n'
TUBE, FAMILY = GRAPHS / "underground.csv", GRAPHS / "family.csv"


def read(data):
    Path("graph.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    file = _graph_file.read(Path("graph.csv"))
    return {(file.nodes[s], file.edge_names[e], file.nodes[t]) for s, e, t in file.edges}


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n,,,,\n"),
        CLEAN.replace("source,edge,target", "From,Line,To"),
        CLEAN.replace("é", "e\u0301", 1),
        "My map,,\n\n" + CLEAN + CLEAN,
        "Source\tEdge\tTarget\nKing's Cross\tnorth\tCafé, Old\nCafé, Old\tsouth\t007".encode(
            "utf-16"
        ),
        "sep=;\nsource;edge;target\nKing's\xa0Cross ; north;Café, Old\nCafé, Old;south;007\n",
        "target;minutes;source;edge\nCafé, Old;2,5;King's Cross;north\n007;;Café, Old;south\n",
        ',source,edge,target\n0,King\'s Cross,north, "Café, Old"\n1,"Café, Old",south,007\n',
    ],
)
def test_a_file_as_people_save_it(data):
    assert read(data) == set(ROWS)


@pytest.mark.parametrize(
    "data, message",
    [
        ("", "rows with three columns"),
        ("source,edge,target\n", "rows with three columns"),
        ("source,target\na,b\n", "rows with three columns"),
        ("a,x,b\nb,y,c\n", "line 1: this is an edge, not a header"),
        ("Line,Station,Next\nx,a,b\n", "line 1: the header leaves the columns' order open"),
        ("node1,node2,type\na,b,x\n", "order open"),
        ("Von;Nach;Linie\na;b;x\nb;a;x\n", "order open"),
        ("Start Point,Red line,West End\nWest End,x,a\n", "this is an edge"),
        ("one,two,three,four\na,x,b,c\n", "leaves the columns' order open"),
        ("source,edge,target\na,x,b\n\na,,c\n", "line 4: expected a source, an edge and a target"),
        ("source,edge,target\na,x,b, c\n", "line 2 has more cells than the header has names"),
        ('source,edge,target\na,x,"b\nb,x,c\n', "line 3: unexpected end of data"),
        ("source,edge,target\na,x,b\na,x,c\n", "lines 2 and 3: a has two edges x, to b and to c"),
        (CLEAN.encode("cp1252"), "line 2: not Unicode text; save it as UTF-8"),
    ],
)
def test_a_file_that_is_unclear_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        read(data)


@pytest.mark.parametrize(
    "data",
    [
        "Person,Kin,Relative\na,x,b",
        "Station,Line,Next station\na,x,b",
        "Source,Target,Type\na,b,x",
        "FromStation,ToStation,LineName\na,b,x",
        "Metro map, zone 1, March\nfrom,line,to\na,x,b",
        "to_stop,minutes,from_stop,line\nb,3,a,x",
        "Made on 1 May, 2024, by me\nsource,edge,target\na,x,b",
    ],
)
def test_columns_are_found_by_name_or_else_by_order(data):
    assert read(data) == {("a", "x", "b")}


@pytest.mark.parametrize("twin", ["MARKET", "Market."])
def test_names_that_look_alike_are_pointed_out(twin):
    with pytest.warns(UserWarning, match="which count as two"):
        assert read(f"source,edge,target\nMarket,x,{twin}") == {("Market", "x", twin)}


def test_the_papers_graphs():
    assert Traversal(graph=TUBE).describe().startswith("underground.csv has 21 nodes and 84 edges")
    assert (
        Inference(graph=FAMILY)
        .describe()
        .endswith("54 edges, such as Alan --Daughter1--> Charlotte.")
    )


def test_a_graph_is_scored_on_the_lengths_that_it_has():
    path = write_graph(ROWS)
    assert ShortestPath(graph=path).describe().endswith("path of 3, so lengths stop before that.")
    with pytest.raises(ValueError, match="has no walk of 3 edges; ask for other lengths"):
        Traversal(graph=path, min_length=3).describe()


def test_a_graphs_only_long_relation_is_found():
    task = Inference(graph=write_graph([(i, f"way {i}", i + 1) for i in range(5)]), min_length=5)
    assert task.sample(np.random.default_rng(0), 16).mask.sum() == 3 * 16
    assert len(task.ask(0, "way 0", "way 1").expected) == 1
    with pytest.raises(ValueError, match="seed=-1 must be at least 0"):
        task.ask(0, "way 0", "way 1", seed=-1)


def test_a_graph_too_large_is_refused():
    star = write_graph([("hub", i, i) for i in range(1000)])
    with pytest.raises(ValueError, match="1,001 nodes, but there are labels for 1,000"):
        Traversal(graph=star).describe()
    with pytest.raises(ValueError, match="16 names of edges, but there are labels for 10"):
        Inference(graph=TUBE).describe()
    config = dnc.DNCConfig(input_size=92, output_size=90, memory_size=83)
    with pytest.raises(ValueError, match=r"84 things to store.* 83 slots; raise memory_size"):
        dnc.evaluate(config, random_params(config), Traversal(graph=TUBE))


def perfect(question):
    """Outputs that give each target."""
    return np.eye(10)[question.batch.targets].reshape(1, -1, 90)


def test_a_walk_is_asked_and_answered_in_names():
    question = Traversal(graph=TUBE).ask(" victoria", "VictoriaN", "JubileeS")
    walk = [("Victoria", "VictoriaN", "GreenPark"), ("GreenPark", "JubileeS", "Westminster")]
    outputs = perfect(question)
    assert question.answer(question.batch, outputs) == (walk, True, walk)
    outputs[0, -1, 60:] = outputs[0, -1, :30]
    wrong = [walk[0], ("GreenPark", "JubileeS", "GreenPark")]
    assert question.answer(question.batch, outputs) == (wrong, False, walk)


@pytest.mark.parametrize("seed", range(5))
def test_a_relation_is_labelled_as_one_that_the_model_has_learnt(seed):
    edges = ["Mother", "Mother", "Mother", "Son1"]
    question = Inference(graph=FAMILY).ask("Freya", *edges, seed=seed)
    steps = [("Freya", "Mother, Mother, Mother, Son1", "Fergus")]
    assert question.answer(question.batch, perfect(question)) == (steps, True, steps)
    spelt = _inference.relations(4)[question.expected[0, 1] - 210]
    assert [question.edges[label] for label in spelt] == edges
    assert len(question.edges) == 6


@pytest.mark.parametrize(
    "kind, names, message",
    [
        (Traversal, ["Fraya", "Mother"], "no node 'Fraya'; the nearest are: Freya"),
        (Traversal, ["Freya", "Mum"], "no edge 'Mum'; the nearest are: Mother"),
        (Traversal, ["Freya"], "a node to start from, and then"),
        (Traversal, ["Jo", "Son1", "Son1"], "Simon, which has no edge Son1. Its edges are: Father"),
        (Inference, ["Freya", "Mother"], "A relation has 2 to 5 edges, not 1"),
        (Inference, ["Jo", *["Son1", "Mother"] * 2, "Son1"], "repeats its edges in this pattern"),
        (ShortestPath, ["Jo", "Jo"], "both Jo"),
        (ShortestPath, ["Jo", "Ian", "Tom"], "two nodes"),
    ],
)
def test_a_question_that_the_graph_cannot_answer(kind, names, message):
    with pytest.raises(ValueError, match=message):
        kind(graph=FAMILY).ask(*names)


def test_an_edge_goes_one_way():
    with pytest.raises(ValueError, match="no path from 007 to King's Cross"):
        ShortestPath(graph=write_graph(ROWS)).ask("007", "King's Cross")


def saved(name):
    config, task, settings = dnc.recipe(name, hidden_size=8, word_size=4, memory_size=16)
    run = dnc.Run(config=config, params=random_params(config), task=task, train_config=settings)
    dnc.save(run, "model.npz")
    return "evaluate", "--checkpoint_dir=model.npz"


def test_a_journey_is_given_the_moves_that_it_needs(cli):
    chain = [(f"stop {i}", "on", f"stop {i + 1}") for i in range(13)]
    flags = f"--graph={write_graph(chain)}", "--question=stop 0, stop 13", "--json"
    answer = json.loads(cli(*saved("shortest_path"), *flags)[1])
    assert answer["correct"] and answer["steps"] == answer["expected"] == list(map(list, chain))


@pytest.mark.slow
def test_the_command_scores_answers_and_draws(cli):
    command = *saved("shortest_path"), f"--graph={FAMILY}"
    assert "raise --memory_size" in cli(*command)[2]
    assert "--max_nodes is for random graphs" in cli(*command, "--max_nodes=30")[2]
    assert "needs --graph" in cli(*command[:2], "--question=Freya, Fergus")[2]
    command += "--memory_size=64", "--plots=out"
    scores = json.loads(cli(*command, "--num_sequences=8", "--json")[1])
    assert "21 nodes" in scores["graph"]
    assert scores["num_sequences"] == 8 and scores["sequence_accuracy"] < 0.5
    code, text, _ = cli(*command, "--question=Freya, Fergus")
    assert code == 0 and "That is wrong. A right answer is:\nFreya --" in text
    assert text.splitlines()[-2].endswith("--> Fergus")
    assert {"memory", "route", "edges_read"} <= {path.stem for path in Path("out").iterdir()}


def test_a_name_with_a_comma_is_quoted(cli):
    flags = f"--graph={write_graph(ROWS)}", '--question="Café, Old", south', "--json"
    assert json.loads(cli(*saved("traversal"), *flags)[1])["expected"] == [list(ROWS[1])]
