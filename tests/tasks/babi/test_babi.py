import dataclasses
import json
import shutil
import tarfile
import textwrap
from pathlib import Path

import numpy as np
import pytest
from helpers import SHIPPED, TINY_FLAGS, short

import dnc
from dnc._evaluation import evaluation
from dnc.tasks import Babi
from dnc.tasks.babi import typed

STORIES = """1 Ada ran to the mill.
2 Where is Ada? \tmill\t1
3 Bo got the key.
4 Bo got the cup.
5 What is Bo holding?\tkey,cup\t3 4
1 Bo ran to the barn.
2 Where is Bo?\tbarn\t1
"""


def write(path, data=STORIES * 10):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data.encode() if isinstance(data, str) else data)


def words(task, split="validation"):
    symbols = np.array(task.vocabulary)
    return [
        (" ".join(symbols[x[x.any(1)].argmax(1)]), " ".join(symbols[y[mask > 0]]))
        for batch in task.held_out(split)
        for x, y, mask in zip(batch.inputs, batch.targets, batch.mask, strict=True)
    ]


@pytest.fixture
def tree():
    for folder in "en", "en-10k", "hn":
        for name in "qa1_where", "qa2_what":
            text = STORIES * (10 if folder == "en-10k" else 5)
            write(f"top/tasks/{folder}/{name}_train.txt", text)
            write(f"top/tasks/{folder}/{name}_test.txt", STORIES)
    with tarfile.open("babi.tar.gz", "w:gz") as archive:
        archive.add("top/tasks", "tasks")


def test_the_papers_encoding_from_the_archive_and_every_folder_level(tree):
    for path in "babi.tar.gz", "top", "top/tasks", "top/tasks/en-10k":
        task = Babi(data=path, babi_tasks=1, split_as_is=True)
        assert words(task) == [
            ("bo ran to the barn . where is bo ? -", "barn"),
            (
                "ada ran to the mill . where is ada ? - bo got the key . "
                "bo got the cup . what is bo holding ? - -",
                "mill key cup",
            ),
        ]
        assert "en-10k" in task.describe()


def test_a_file_missing_from_en_10k_is_named(tree):
    Path("top/tasks/en-10k/qa2_what_train.txt").unlink()
    assert (
        "en-10k/qa2_*_train.txt is missing; task 2 uses en/"
        in Babi(data="top", babi_tasks="1-2").describe()
    )
    with pytest.raises(ValueError, match=r"no qa3_\*_train.txt for task 3; .* tasks: 1, 2"):
        Babi(data="top", babi_tasks=[1, 3])


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.replace("\n", "\r").rstrip(),
        lambda text: "\n" + text.replace("\n", "  \n\n  ").replace("\t", "    "),
    ],
)
def test_files_as_people_save_them(save):
    write("clean/qa1_x_train.txt")
    write("saved/qa1_x_train.txt", save(STORIES * 10))
    clean, saved = (Babi(data=folder, babi_tasks=1) for folder in ("clean", "saved"))
    assert (saved.vocabulary, words(saved)) == (clean.vocabulary, words(clean))


@pytest.mark.parametrize(
    "line",
    [
        "Bo ran.",
        "3 Where is Bo?",
        "3 Where is Bo?\t\t1",
        "7 Bo ran.",
        "3 Bo ran to",
        "3 " + "far " * 4000 + ".",
    ],
)
def test_a_malformed_line_is_reported_with_its_place(line):
    write("data/qa1_x_train.txt", STORIES + "\n" + line)
    with pytest.raises(ValueError, match=r"qa1_x_train\.txt, line 9: "):
        Babi(data="data", babi_tasks=1)


def test_wrong_paths_say_what_was_found(tree):
    write("other/notes.txt")
    write("cut.tar.gz", Path("babi.tar.gz").read_bytes()[:200])
    cases = {
        "nowhere": "does not exist.* holds .*top",
        "other": "qa1_.*found notes.txt",
        "cut.tar.gz": "not a whole",
    }
    for path, message in cases.items():
        with pytest.raises(ValueError, match=message):
            Babi(data=path)
    with pytest.raises(ValueError, match="numbers from 1 to 20"):
        Babi(data="top", babi_tasks="21")


def test_long_stories_are_whole_and_apart_and_validation_is_unseen():
    long = "1 " + "far " * 1990 + ".\n2 Where is Bo?\tbarn\t1\n"
    write("data/qa1_x_train.txt", (STORIES + long) * 3 + "1 Cy ran.\n2 Who ran?\tCy\t1\n")
    task, rng = Babi(data="data", babi_tasks=1), np.random.default_rng(0)
    drawn = [task.sample(rng, 4).inputs for _ in range(30)]
    assert {tuple(set(inputs.sum((1, 2)))) for inputs in drawn} == {(11,), (28,), (1996,)}
    assert not any(inputs[..., task.vocabulary.index("cy")].any() for inputs in drawn)


def test_a_tasks_weight_multiplies_the_odds_of_its_stories(tree):
    task, rng = (
        Babi(data="top", babi_tasks="1,2", task_weights="2:3, 7:.5"),
        np.random.default_rng(0),
    )
    drawn = np.concatenate([task.sample(rng, 20).tasks for _ in range(100)])
    assert (drawn == 2).mean() == pytest.approx(0.75, abs=0.03)
    for weights in "2", "2:0", "21:1", "2:1,2:3", "2:-1", "2:1,5":
        with pytest.raises(ValueError, match="one weight each"):
            Babi(data="top", babi_tasks=1, task_weights=weights)


def test_the_recall_loss_asks_for_the_other_end_of_a_words_latest_statement():
    story = "1 Ada is a swan.\n2 Bo is a swan.\n3 Bo is white.\n4 Who is like Bo?\tAda,Bo\t1\n"
    write("qa1_train.txt", (story + "5 Ada saw Bo.\n6 Who saw Ada?\tBo\t5\n") * 2)
    task = Babi(data="qa1_train.txt", recall_weight=0.5)
    batch, symbols = task.sample(np.random.default_rng(0), 1), np.array(task.vocabulary)
    scored = batch.mask[0] > 0
    seen, wanted = symbols[batch.inputs[0, scored].argmax(1)], symbols[batch.targets[0, scored]]
    assert " ".join(map(":".join, zip(seen, wanted, strict=True))) == (
        "swan:ada bo:swan bo:white -:ada -:bo ada:swan bo:white ada:bo -:bo"
    )
    assert batch.mask[0, scored] == pytest.approx(np.where(seen == "-", 1, 0.5 * 3 / 6))
    assert task.tally(batch, np.zeros_like(batch.inputs))["questions 1"] == 2


def test_the_recall_loss_is_in_no_score(tree):
    plain, recalling = (Babi(data="top", babi_tasks=1, recall_weight=n) for n in (0, 2))
    for split in "train", "validation", "test":
        assert words(recalling, split) == words(plain, split)
    with pytest.raises(ValueError, match="recall_weight=-1 must be a finite number, at least 0"):
        Babi(data="top", babi_tasks=1, recall_weight=-1)


def test_tokens_are_the_one_hot_channels_and_only_for_an_embedding(tree):
    config, task, _ = dnc.recipe("babi", preset="joint", data="top", babi_tasks="1,2")
    tokens, one_hot = (
        each.sample(np.random.default_rng(0), 3).inputs
        for each in (evaluation.fitted(config, task), task)
    )
    assert tokens.tolist() == one_hot.argmax(2).tolist()


def test_a_batch_size_replaces_the_presets_tokens(tree):
    settings = dict(task="babi", preset="joint", data="top", babi_tasks=1)
    assert dnc.recipe(**settings)[2].batch_tokens
    assert not dnc.recipe(**settings, batch_size=3)[2].batch_tokens
    with pytest.raises(ValueError, match="both size a batch"):
        dnc.recipe(**settings, batch_size=3, batch_tokens=50)


@pytest.mark.slow
def test_a_run_of_the_released_joint_preset_resumes_with_its_own_command(tree, cli):
    flags = "--task=babi", "--data=top", "--babi_tasks=1", "--preset=joint", "--checkpoint_dir=run"
    flags += *TINY_FLAGS, "--num_training_iterations=2"
    config, task, _ = dnc.recipe("babi", "lstm", data="top", babi_tasks=1, hidden_size=8)
    settings = short(1, optimizer="adam", base_learning_rate=1e-3, batch_size=12)
    dnc.train(config, task, settings, "run", quiet=True)
    assert "keeps adam" in cli("train", *flags)[1]
    run = dnc.load("run")
    assert (run.config, run.task, run.sequences) == (config, task, 24)
    assert run.train_config == dataclasses.replace(settings, num_training_iterations=2)


def test_a_question_is_wrong_if_any_word_is(tree):
    task = Babi(data="top", babi_tasks="1,2")
    (batch,) = task.held_out("test")
    outputs = np.eye(task.output_size)[batch.targets]
    outputs[-1, -2:] = 0  # both words of one answer in task 2
    scores = task.summarise(task.tally(batch, outputs))
    assert (scores["error"], scores["task_errors"], scores["failed_tasks"]) == (
        1 / 6,
        {"1": 0, "2": 1 / 3},
        1,
    )


def test_training_needs_no_test_file_and_answering_needs_no_data(tree, cli):
    test = Path("top/tasks/en-10k/qa1_where_test.txt")
    test.write_text("not a story")
    flags = (
        "--task=babi",
        "--data=top",
        "--babi_tasks=1",
        "--checkpoint_dir=run",
        "--learning_rate=0.05",
    )
    code, output, _ = cli(
        "train",
        *TINY_FLAGS,
        *flags,
        "--hidden_size=24",
        "--num_training_iterations=1000",
        "--split_as_is",
    )
    assert code == 0 and "en-10k" in output
    assert "qa1_where_test.txt, line 1" in cli("evaluate", "--checkpoint_dir=run")[2]
    scores = json.loads(cli("evaluate", "--checkpoint_dir=run", "--data=babi.tar.gz", "--json")[1])
    assert (scores["error"], scores["task_errors"], scores["failed_tasks"]) == (0, {"1": 0}, 0)
    Path("top").rename("gone")
    assert "barn" in dnc.load("run").task.vocabulary
    write("story.txt", STORIES.partition("1 Bo")[0].encode("utf-16"))
    assert cli("evaluate", "--checkpoint_dir=run", "--story=story.txt")[1] == (
        "where is ada? mill\nwhat is bo holding? key,cup\n"
    )


def test_the_shipped_model_answers_and_names_an_unknown_word(cli):
    model = "--checkpoint_dir", SHIPPED / "dnc_babi1.npz"
    story = "Mary went to the garden. John moved to the office\n"
    story += "Mary journeyed to the kitchen. Where is John? Where is Mary?"
    assert (
        cli("evaluate", *model, "--story", story)[1]
        == "where is john? office\nwhere is mary? kitchen\n"
    )
    assert (
        "does not know 'moon'"
        in cli("evaluate", *model, "--story=Mary went to the moon. Where is Mary?")[2]
    )
    assert "needs --data" in cli("evaluate", *model)[2]


# A story of each task's kind, but for tasks 3 and 16, which the model fails.
TYPED = {
    "John went to the office. Mary moved to the garden. Where is John?": "office",
    "Mary got the milk. Mary went to the garden. Mary left the milk. Mary moved to the office. "
    "Where is the milk?": "garden",
    "The office is north of the garden. The kitchen is south of the garden. "
    "What is north of the garden?": "office",
    "Fred took the milk there. Fred gave the milk to Bill. Who received the milk?": "bill",
    "Daniel went to the hallway. John moved to the garden. Is Daniel in the garden?": "no",
    "Mary took the apple there. Mary got the milk there. How many objects is Mary carrying?": "two",
    "John got the milk there. John took the apple there. What is John carrying? - -": "milk,apple",
    "Mary is in the garden. Sandra is not in the office. Is Sandra in the office?": "no",
    "Bill is either in the park or the school. Fred is in the cinema. "
    "Is Bill in the park?": "maybe",
    "Mary went to the garden. Then she moved to the office. Where is Mary?": "office",
    "Mary and John went to the garden. John and Daniel moved to the office. "
    "Where is Mary?": "garden",
    "Mary and John went to the garden. Then they moved to the kitchen. Where is John?": "kitchen",
    "Fred went to the park this morning. Yesterday Fred went to the school. "
    "Where was Fred before the park?": "school",
    "Mice are afraid of wolves. Cats are afraid of sheep. Emily is a mouse. Winona is a cat. "
    "What is Emily afraid of?": "wolf",
    "The triangle is above the red square. The blue square is below the red square. "
    "Is the triangle above the blue square?": "yes",
    "The box fits inside the chest. The chocolate fits inside the box. "
    "Does the chest fit in the chocolate?": "no",
    "The office is north of the garden. The kitchen is east of the office. "
    "The bedroom is south of the garden. The hallway is west of the garden. "
    "The bathroom is east of the garden. How do you go from the garden to the kitchen? - -": "n,e",
    "Jason is thirsty. Where will Jason go?": "kitchen",
}


def test_the_shipped_joint_model_answers_typed_stories():
    run = dnc.load(SHIPPED / "dnc_babi.npz")
    stories = [run.task.encode(story) for story in TYPED]
    inputs = np.stack([np.pad(steps, ((0, 64 - len(steps)), (0, 0))) for _, steps in stories])
    outputs = np.asarray(dnc.apply(run.config, run.params, inputs))
    answers = [
        run.task.answers(symbols, steps[: len(symbols)])[0][1]
        for (symbols, _), steps in zip(stories, outputs, strict=True)
    ]
    assert dict(zip(TYPED, answers, strict=True)) == TYPED
    assert run.train_config.optimizer == "soap" and run.config.backward_size == 0
    assert (SHIPPED / "dnc_babi.npz").stat().st_size < 5e6


def test_only_the_bidirectional_preset_reads_ahead(tree):
    joint, both_ways = (
        dnc.recipe("babi", preset=preset, data="top", babi_tasks=1)[0]
        for preset in ("joint", "bidirectional")
    )
    assert joint.backward_size == 0
    assert both_ways == dataclasses.replace(joint, backward_size=64)


def test_a_zip_and_one_file_are_read_like_their_folder(tree):
    shutil.make_archive("babi", "zip", "top")
    wanted = Babi(data="top", babi_tasks=2)
    one_file = Babi(data="top/tasks/en-10k/qa2_what_train.txt")
    for task in Babi(data="babi.zip", babi_tasks=2), one_file:
        assert (words(task), words(task, "test")) == (words(wanted), words(wanted, "test"))
    write("cut.zip", Path("babi.zip").read_bytes()[:-30])
    write("stories.txt")
    for path, message in ("cut.zip", "not a whole"), ("stories.txt", "a name that gives its task"):
        with pytest.raises(ValueError, match=message):
            Babi(data=path)


def test_a_valid_file_is_the_validation_split():
    for folder, place in ("en-valid", "mill"), ("en-valid-10k", "barn"):
        write(f"top/{folder}/qa1_train.txt", STORIES * 10 + "1 Cy ran.\n2 Who ran?\tCy\t1\n")
        write(f"top/{folder}/qa1_valid.txt", f"1 Di left.\n2 Where is Di?\t{place}\t1\n")
    task = Babi(data="top", babi_tasks=1)
    assert words(task) == [("di left . where is di ? -", "barn")]
    drawn = [task.sample(np.random.default_rng(seed), 4).targets for seed in range(100)]
    assert any((targets == task.vocabulary.index("cy")).any() for targets in drawn)
    for folder in "mine", "yours":
        write(f"others/{folder}/qa1_train.txt")
    with pytest.raises(ValueError, match="mine, yours; choose one"):
        Babi(data="others")


def test_hindi_in_either_script():
    latin = "1 Ravi bhed hai ?.\n2 Ravi kahan hai? \trasoi ghar\t1\n"
    write("top/hn/qa1_train.txt", latin * 2)
    write("top/hn-10k/qa2_train.txt", "1 सीता गई।\n2 कौन गई?\tसीता\t1\n" * 2)
    assert words(Babi(data="top", babi_tasks="1,2")) == [
        ("सीता गई . कौन गई ? -", "सीता"),
        ("ravi bhed hai . ravi kahan hai ? - -", "rasoi ghar"),
    ]


def test_a_story_reads_alike_wherever_its_lines_are_wrapped():
    task = dnc.load(SHIPPED / "dnc_babi.npz").task
    for story in TYPED:
        wanted = task.encode(story)[0]
        for width in range(12, 60):
            assert task.encode(textwrap.fill(story, width))[0] == wanted, width
    unstopped = "mary went to the garden\njohn moved to the office\nwhere is john?"
    assert task.encode(unstopped)[0] == task.encode(unstopped.replace("\n", ". "))[0]


def test_each_numbered_story_starts_from_an_empty_memory(cli):
    first = "1 Mary took the apple there.\n2 How many objects is Mary carrying?\tone\t1\n"
    second = first.replace("apple", "milk")
    ask = "evaluate", "--checkpoint_dir", SHIPPED / "dnc_babi.npz", "--story"
    assert cli(*ask, first + second)[1].split()[6::7] == ["one", "one"]
    assert cli(*ask, first + second.replace("1 M", "3 M"))[1].split()[6::7] == ["one", "two"]


@pytest.mark.parametrize(
    "text, plain",
    [
        ("Mary went to the garden\nwhere is Mary?", "Mary went to the garden. Where is Mary?"),
        (
            "Mary is in there\nthen she left there\nWho?",
            "Mary is in there. Then she left there. Who?",
        ),
        ("then she moved\nto the hallway. who?", "Then she moved to the hallway. Who?"),
        ("Mary left! Who left?!", "Mary left. Who left?"),
        ("1. Mary left.\n1. Who left?", "Mary left. Who left?"),
        ("1 Who left?   Mary   1\n2 Who?", "Who left? Who?"),
    ],
)
def test_a_story_as_people_type_it(text, plain):
    task = dnc.load(SHIPPED / "dnc_babi.npz").task
    (story,) = typed.split_stories(text)
    assert task.encode(story)[0] == task.encode(plain)[0]
