"""Wrote the made-up data in this folder, the runs on it, and what commit 1c6bcd3 made of them.

Never run it again to refresh them: they stand for the files that users hold. A checkpoint stores
its data's absolute path, so the data lay in /data/dnc meanwhile.
"""

import dataclasses
import itertools
import json
import shutil
import tempfile
from pathlib import Path

import cases
import numpy as np
from cases import FOLDER, ON_FILES, SAVED_STEP

import dnc
from dnc import tasks

DATA = Path("/data/dnc")
PROGRESS = "step", "sequences", "stage", "outcome"


def write_data():
    rng = np.random.default_rng(0)

    def lines(name, rows):
        (DATA / name).write_text("".join(f"{row}\n" for row in rows))

    for name, count in ("real.npz", 30), ("new.npz", 6):
        inputs = rng.normal(5, 2, (count, 4, 2)).astype(np.float32)
        lengths = rng.integers(2, 5, count)
        np.savez(DATA / name, inputs=inputs, targets=10 * inputs[:, 0, 0], lengths=lengths)
    inputs = rng.normal(size=(40, 3, 1)).astype(np.float32)
    # Whole numbers stored as floats, which the release read as real values.
    np.savez(DATA / "appended.npz", inputs=inputs, targets=rng.integers(0, 3, 40).astype(float))
    inputs = rng.normal(3, 1, (30, 4, 2)).astype(np.float32)
    inputs[np.arange(4) < rng.integers(0, 3, (30, 1))] = 0
    np.savez(DATA / "labels.npz", inputs=inputs, targets=rng.choice(["owl", "ant", "bee"], 30))
    tokens = rng.integers(0, 7, (30, 5))
    np.savez(DATA / "tokens.npz", inputs=tokens, targets=tokens % 3)

    days = np.busday_offset("2021-01-04", np.arange(50))
    lines(
        "shops.csv",
        ["date,shop,sky,sales"]
        + [
            f"{day},{shop},{rng.choice(['sun', 'rain'])},{size * rng.uniform(1, 2):.1f}"
            for day in days
            for shop, size in (("north", 10), ("south", 300))
        ],
    )
    # The release took `week` for an input, and the rows' order for the time.
    levels = enumerate(rng.normal(size=(60, 2)).cumsum(0))
    lines("levels.csv", ["week,flow,level", *(f"{n},{a:.2f},{b:.2f}" for n, (a, b) in levels)])
    lines("text.txt", (f"{n} and {n + 1}" for n in range(60)))
    ring = [(f"n{n}", f"n{(n + 1) % 5}") for n in range(5)]
    lines("graph.csv", ["source,edge,target", *(f"{a},on,{b}\n{b},back,{a}" for a, b in ring)])

    people, places = ("Ada", "Bo", "Cy"), ("attic", "barn", "cave")
    stories = [
        f"1 {a} ran to the {here}.\n2 {b} ran to the {there}.\n3 Where is {a}? \t{here}\t1"
        for a, b in itertools.permutations(people, 2)
        for here, there in itertools.permutations(places, 2)
    ]
    stories = rng.permutation(stories)
    lines("qa1_train.txt", stories[:30])
    lines("qa1_test.txt", stories[30:])


def runs():
    """Returns each run's class of model, that model's settings, its task and its trainer's."""
    slots = dict(memory_size=6, word_size=2, num_read_heads=1)
    sparse = slots | dict(memory_size=16, num_neighbours=2, hidden_size=1)
    blocks = dict(hidden_size=4, num_heads=1, num_layers=1)
    short = dict(min_length=1, max_length=2)
    nodes = dict(min_nodes=3, max_nodes=4, min_degree=1, max_degree=2)
    file = {name: {key: str(DATA / file)} for name, (key, file) in ON_FILES.items()}
    return {
        "dnc_curriculum": (
            dnc.DNCConfig,
            slots,
            tasks.Copy(num_bits=1, max_length=5),
            dict(optimizer="rmsprop", curriculum=True, curriculum_accuracy=0.01),
        ),
        "ntm_ngrams": (dnc.NTMConfig, slots, tasks.NGrams(context_bits=2, length=8), {}),
        "transformer_mqar": (
            dnc.TransformerConfig,
            blocks | dict(token_embedding_size=4, tie_embedding=True),
            tasks.MQAR(vocabulary_size=8, max_pairs=2),
            dict(optimizer="muon"),
        ),
        "deltanet_reverse": (dnc.DeltaNetConfig, blocks, tasks.ReverseString(max_length=3), {}),
        "lstm_soap": (dnc.LSTMConfig, {}, tasks.RepeatCopy(num_bits=2), dict(optimizer="soap")),
        "sam_random_graphs": (
            dnc.SAMConfig,
            sparse,
            tasks.Traversal(**nodes, **short),
            dict(optimizer="rmsprop"),
        ),
        "sdnc_graph_file": (
            dnc.SDNCConfig,
            sparse | dict(num_links=2),
            tasks.ShortestPath(**file["sdnc_graph_file"], **short, planning_steps=1),
            dict(optimizer="rmsprop"),
        ),
        "gru_babi": (dnc.GRUConfig, {}, tasks.Babi(**file["gru_babi"]), {}),
        "arrays_real": (  # at this rate, the best checkpoint is not the last
            dnc.LSTMConfig,
            {},
            tasks.ArrayFile(**file["arrays_real"]),
            dict(learning_rate=0.3),
        ),
        "arrays_appended": (dnc.LSTMConfig, {}, tasks.ArrayFile(**file["arrays_appended"]), {}),
        "arrays_text_labels": (dnc.LSTMConfig, {}, cases.in_memory("arrays_text_labels", DATA), {}),
        "arrays_tokens": (
            dnc.LSTMConfig,
            dict(token_embedding_size=2),
            cases.in_memory("arrays_tokens", DATA),
            {},
        ),
        "table_dated": (
            dnc.LSTMConfig,
            {},
            tasks.Table(
                **file["table_dated"], target="sales", group_column="shop", window=4, horizon=2
            ),
            {},
        ),
        "table_in_row_order": (
            dnc.LSTMConfig,
            {},
            tasks.Table(**file["table_in_row_order"], target="level", window=4),
            {},
        ),
        "text_in_chunks": (  # a batch takes four updates, so this stops in the middle of one
            dnc.LSTMConfig,
            {},
            tasks.Text(**file["text_in_chunks"], passage_length=16),
            dict(chunk_length=4),
        ),
        "own_ntm": (
            cases.Gentle,
            slots,
            tasks.AssociativeRecall(num_bits=2, item_length=2, max_items=2),
            {},
        ),
        "own_transformer": (
            cases.Shallow,
            dict(hidden_size=4, num_heads=1),
            tasks.PrioritySort(num_bits=2, num_vectors=3, num_sorted=2),
            {},
        ),
    }


def write(name, kind, sizes, task, training):
    folder = FOLDER / "stored" / name
    folder.mkdir(parents=True)  # refuses to replace a run
    common = dict(optimizer="adam", batch_size=4, report_interval=3, report_sequences=8)
    common["optimizer_epsilon"] = 1e-3  # a smaller one turns rounding into whole steps
    settings = dnc.TrainConfig(
        **common | training, num_training_iterations=SAVED_STEP, early_stop=False, device="cpu"
    )
    channels = dict(input_size=task.input_size, output_size=task.output_size)
    config = kind(**dict(hidden_size=2) | sizes | channels)
    if name == "arrays_appended":
        file = DATA / "appended.npz"
        whole = cases.arrays_in(file)
        np.savez(file, **{key: array[:20] for key, array in whole.items()})
        first = dataclasses.replace(settings, num_training_iterations=3)
        dnc.train(config, tasks.ArrayFile(data=str(file)), first, folder, quiet=True)
        np.savez(file, **whole)
        task = dnc.load(folder).task
    dnc.train(config, task, settings, folder, quiet=True)

    run, best = dnc.load(folder), dnc.load(folder, best=True)
    with tempfile.TemporaryDirectory() as scratch:
        resumed = cases.resume(name, shutil.copytree(folder, f"{scratch}/run"), DATA)
        resumed_best = dnc.load(resumed.directory, best=True)
    arrays = {"outputs": cases.outputs(run), "resumed": cases.flat(resumed.params)}
    if name.startswith(("arrays", "table", "text")):
        arrays |= {f"predicted/{k}": v for k, v in cases.predictions(name, run, DATA).items()}
    np.savez_compressed(folder / "expected.npz", allow_pickle=False, **arrays)
    facts = {
        "progress": {field: getattr(run, field) for field in PROGRESS},
        "resumed": {field: getattr(resumed, field) for field in PROGRESS},
        "best_step": best.step,
        "resumed_best_step": resumed_best.step,
        "scores": cases.scores(name, run, DATA),
        "best_scores": cases.scores(name, best, DATA),
        "resumed_scores": dict(resumed.scores),
    }
    (folder / "expected.json").write_text(json.dumps(facts) + "\n")


if __name__ == "__main__":
    DATA.mkdir(parents=True)
    write_data()
    for name, case in runs().items():
        write(name, *case)
    cases.compare(FOLDER / "comparison", DATA)
    for file in [*FOLDER.rglob(".lock"), FOLDER / "comparison" / "lengths.png"]:
        file.unlink(missing_ok=True)
    shutil.move(DATA, FOLDER / "data")
