"""A user's own graph: reading it, and asking about it."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import GRAPHS, random_params, untrained, write_graph

import dnc
from dnc._checkpoints import migrations
from dnc.tasks import Inference, ShortestPath, Traversal
from dnc.tasks.graphs import inference

ROWS = [("King's Cross", "north", "Café, Old"), ("Café, Old", "south", "007")]
CLEAN = 'source,edge,target\nKing\'s Cross,north,"Café, Old"\n"Café, Old",south,007\n'
TUBE, FAMILY = GRAPHS / "underground.csv", GRAPHS / "family.csv"


def read(data, **settings):
    Path("graph.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    file = Traversal(graph="graph.csv", **settings)._file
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
        ("source target\na b\n", "set separator"),
        ("a,b\nb,c\n", "line 1: this is an edge, not a header"),
        ("date,sales\n2024-01-01,3\n2024-01-02,4\n", "order open"),
        ("user,item,rating\nAl,tea,5\n", "order open"),
        ("root,a\nb,c\nc,b\n", "order open"),
        ('node,neighbours\na,"b,c"\nb,c\n', "order open"),
        ("name,parent1,parent2\na,b,c\nb,d,e\n", "order open"),
        ("Next,Line,Station\nb,x,a\n", "order open"),
        (",a,b,c\na,0,1,0\nb,0,0,1\nc,1,0,0\n", "this is an edge"),
        ("subject,predicate,object,source\na,x,b,a book\n", "order open"),
        ("Source,Target,Type,Label\na,b,bus,x\n", r"any of \['Type', 'Label'\] may name edges"),
        ('from,line,to,note\na,x,b,"\nb,x,c,ok\nc,x,a,"\n', "lines 2 to 4: quotes join rows"),
        ('from,line,to\na,",b\nb,",c\n', "lines 2 to 3: quotes join rows"),
        ("from,line,to\n@ann,x,b\n@ann,x,c\n", "@ann has two edges x"),
        ("a,x,b\nb,y,c\n", "line 1: this is an edge, not a header"),
        ("Line,Station,Next\nx,a,b\n", "line 1: the header leaves the columns' order open"),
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
        "My map, zone 1, March\nfrom_stop,route,to_stop\na,x,b",
        "src,dest,label\na,b,x",
        "head,tail,relation\na,b,x",
        "from_stop,to_stop,from_lat,to_lat,line\na,b,1.5,2.5,x",
        "station,line,next,start,end\na,x,b,8:00,8:02",
        "node1,node2,type\na,b,x",
        "Stop B,Stop A,line,minutes,start_time,end_time\nb,a,x,2,8:00,8:02",
        "Source,Target,Type,Id,Label,timeset,Weight\na,b,Directed,0,x,,1.0",
        ":START_ID,since,:END_ID,:TYPE\na,1999,b,x",
        ",source,target,weight,kin\n0,a,b,1e-05,x",
        "Station,Line,Next,minutes\na,x,b,2",
        'from,line,to,note\na,x,b,"closed,\nat night"',
        "Made on 1 May, 2024, by me\nsource,edge,target\na,x,b",
    ],
)
def test_columns_are_found_by_name_or_else_by_order(data):
    assert read(data) == {("a", "x", "b")}


@pytest.mark.parametrize(
    "data",
    [
        "source,target\na,b\nb,c",
        "Source;Target;Weight\na;b;2,5\nb;c;1",
        "Source,Target,Type,Label\na,b,Directed,\nb,c,Directed,",
        "source,target,edge_weight\na,b,5\nb,c,5",
        ",source,target\n0,a,b\n1,b,c",
        "from,to,distance\na,b,5 km\nb,c,2 km",
        "parent,child\na,b\nb,c",
        "u,v,key\na,b,0\nb,c,0",
        "# A graph\n# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\na\tb\nb\tc",
    ],
)
def test_edges_without_names_are_named_after_their_targets(data):
    assert read(data) == {("a", "to b", "b"), ("b", "to c", "c")}


def test_the_middle_of_three_columns_names_the_edges_even_in_numbers():
    assert read("source,weight,target\na,5,b") == {("a", "5", "b")}


def test_an_edge_goes_both_ways_if_its_row_or_a_setting_says_so():
    gephi = "Source,Target,Type\na,b,Undirected\nb,c,Directed"
    one_way, back = {("a", "to b", "b"), ("b", "to c", "c")}, ("b", "to a", "a")
    assert read(gephi) == read("from,to,direction\na,b,both\nb,c,forward") == one_way | {back}
    assert read(gephi, undirected=True) == one_way | {back, ("c", "to b", "b")}
    assert read(gephi, undirected=False) == one_way
    assert read("from,line,to\na,x,b", undirected=True) == {("a", "x", "b"), ("b", "x", "a")}


@pytest.mark.parametrize("columns", [None, "from,road,to"])
@pytest.mark.parametrize(
    "name, cell", [("one_way", "N"), ("is_directed", 0.0), ("way", "backward")]
)
def test_another_column_of_directions_is_asked_about(name, cell, columns):
    data = f"from,to,road,{name}\na,b,x,{cell}"
    with pytest.raises(ValueError, match=f"{name}.* direction. Set undirected"):
        read(data, graph_columns=columns)
    assert read(data, graph_columns=columns, undirected=True) == {("a", "x", "b"), ("b", "x", "a")}


@pytest.mark.parametrize(
    "data, settings",
    [
        ("Line,Station,Next\nx,é,b\nx,b,é", dict(graph_columns="station, Line, Next")),
        ('A title\n"to, from",a,b\nx,é,b\nx,b,é', dict(graph_columns='a,"to, from",b')),
        ("é,b,x\nb,é,x", dict(graph_columns="1,3,2")),
        ("# Nodes: 2\né x  b\nb x é", dict(graph_columns="1,2,3", separator=" ")),
        (
            "from\tline\tto\né\tx\tb\nb\tx\té".encode("cp1252"),
            dict(encoding="cp1252", separator="tab"),
        ),
    ],
)
def test_settings_say_how_a_file_is_read(data, settings):
    assert read(data, **settings) == {("é", "x", "b"), ("b", "x", "é")}


@pytest.mark.parametrize(
    "settings, message",
    [
        (dict(graph_columns="source"), "three columns or two"),
        (dict(graph_columns="1,1"), "three columns or two"),
        (dict(graph_columns="from,to"), r"each of \['from', 'to'\] once, but found \['source'"),
        (dict(separator="::"), "must be one character"),
    ],
)
def test_a_setting_that_does_not_fit_the_file_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        read(CLEAN, **settings)


@pytest.mark.parametrize(
    "name, twin",
    [
        ("Mill", "MILL"),
        ("Mill", "Mill."),
        ("Mill", "Mill\u200b"),
        ("7", "7.0"),
        ("O'Hare", "O\u2019Hare"),
    ],
)
def test_names_that_look_alike_are_two_only_if_that_is_meant(name, twin):
    data = f"source,edge,target\n{name},x,{twin}"
    with pytest.raises(ValueError, match=r"which look alike.* set graph_as_is"):
        read(data)
    assert read(data, graph_as_is=True) == {(name, "x", twin)}


def test_names_that_differ_in_a_sign_are_two():
    assert len(read("source,edge,target\nC,x,C#\n1,x,-1\n1.1,x,11\nq,x,q'")) == 4


def test_quotes_may_join_what_looks_like_rows_if_that_is_meant():
    data = 'from,line,to,note\na,x,b,"red, blue,\ngreen, or white"'
    assert read(data, graph_as_is=True) == {("a", "x", "b")}


def test_a_file_is_refused_at_the_first_node_too_many():
    data = "source,edge,target\n" + "".join(f"n{n},e,n{n + 1}\n" for n in range(200_000))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="at least 1,001 nodes"):
            read(data)
        assert tracemalloc.get_traced_memory()[1] < 15 * len(data)
    finally:
        tracemalloc.stop()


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
    spelt = inference.relations(4)[question.expected[0, 1] - 210]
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
    assert "--max_nodes has no effect with --graph" in cli(*command, "--max_nodes=30")[2]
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


def test_a_checkpoint_keeps_how_its_graph_is_read():
    Path("graph.csv").write_bytes("é:b\nb:é".encode("cp1252"))
    task = Traversal(graph="graph.csv", graph_columns="1,2", separator=":", encoding="cp1252")
    dnc.save(untrained(task), "model.npz")
    assert dnc.load("model.npz").task.describe().endswith("2 edges, such as b --to é--> é.")


@pytest.mark.parametrize("graph, is_old", [("graph.csv", True), (None, False)])
def test_only_the_file_of_an_earlier_release_is_read_as_it_was(graph, is_old):
    Path("graph.csv").write_text("Source,Target,Type\na,b,Undirected\n")
    stored = migrations.task_of_format_1({"name": "traversal", "settings": {"graph": graph}})
    said = Traversal(**stored["settings"] | {"graph": "graph.csv"}).describe()
    assert ("a --Undirected--> b" if is_old else "2 edges, such as a --to b--> b") in said
