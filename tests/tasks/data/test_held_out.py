"""What a model was trained on is never held out, whatever has changed since."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from data.release import cases
from helpers import DATA, TINY_FLAGS, Echo, Linear, assert_close, short, untrained

import dnc
from dnc.tasks import ArrayFile, Arrays, Babi, Table, Text
from dnc.tasks.data import held_out

RNG = np.random.default_rng(0)
NOTE = pytest.mark.filterwarnings("ignore:The model has met")


def changed(task, **changes):
    """Returns a task as a checkpoint gives it back, with other settings."""
    dnc.save(untrained(task), "model.npz")
    return dataclasses.replace(dnc.load("model.npz").task, **changes)


def fine_tuned(task, **changes):
    task = changed(task, **changes)
    return task.for_training(task.trained_on)


# Arrays. A sequence's target is its number.

INPUTS, NUMBERS = RNG.normal(size=(150, 3, 1)), np.arange(150)


def save(rows, name="data.npz", inputs=INPUTS, **more):
    np.savez(name, inputs=inputs[rows], targets=NUMBERS[rows], **more)


def scored(task, split="validation"):
    return {int(label) for batch in task.held_out(split) for label in batch.targets[:, -1].ravel()}


def trained(task):
    return set(task.sample(np.random.default_rng(0), 3000).targets[:, -1].ravel().tolist())


@pytest.fixture(params=[False, True])
def task(request):
    save(slice(100))
    return ArrayFile(data="data.npz", num_classes=150, split_in_order=request.param)


def test_the_part_that_chose_the_checkpoint_is_no_test(task):
    assert len(scored(task)) == 10 and task.default_split() == "validation"
    with pytest.raises(ValueError, match=r"no test part.*split=validation"):
        scored(task, "test")


@NOTE
def test_added_sequences_are_the_test_until_they_are_split(task):
    held, taught = scored(task), trained(task)
    save(slice(150))
    grown = changed(task)
    assert (scored(grown), scored(grown, "test")) == (held, set(range(100, 150)))
    again = fine_tuned(task)
    assert len(scored(again)) == 15 and not scored(again) & (taught | trained(again))
    assert scored(changed(again)) == scored(again)


def test_another_share_keeps_the_split(task):
    assert scored(changed(task, validation_share=0.5)) == scored(task)
    assert scored(fine_tuned(task, validation_share=0.5)) == scored(task)


@pytest.mark.parametrize("name", ["data.npz", "other.npz"])
@pytest.mark.parametrize("change", ["reversed", "shrunk", "revised", "float32"])
@pytest.mark.filterwarnings("ignore:.*may be those, revised")
def test_a_version_of_the_data_has_only_its_old_validation_part(task, name, change):
    held, rows = scored(task), np.arange(5 * (change == "shrunk"), 100)[::-1]
    revised = INPUTS + (change == "revised") * (min(trained(task)) == NUMBERS)[:, None, None]
    save(rows, name, revised.astype(change if change == "float32" else float))
    for version in changed(task, data=name), fine_tuned(task, data=name):
        assert (version.default_split(), scored(version)) == ("validation", held & set(rows))


def test_other_data_is_scored_without_what_the_model_has_met(task):
    save(slice(80, 150), "other.npz")
    with pytest.warns(UserWarning, match="has met 20 of the sequences"):
        assert scored(changed(task, data="other.npz"), "test") == set(range(100, 150))


@NOTE
def test_a_split_as_it_is_never_tests_on_what_was_surely_trained_on(task):
    held = scored(task)
    save(slice(1, 150))
    with pytest.warns(UserWarning, match="1 of the run's sequences are gone, so the 50 new"):
        assert changed(task).default_split() == "validation"
    for each in (
        changed(task, split_as_is=True),
        changed(task, split_as_is=True, validation_share=0.5),
    ):
        assert (scored(each), scored(each, "test")) == (held - {0}, set(range(100, 150)))


@NOTE
def test_the_task_that_was_given_to_train_follows_the_run(task):
    save(slice(100, 150), "other.npz")
    given, start = changed(task, data="other.npz"), untrained(task)
    run = dnc.train(start.config, given, short(0), params=start.params, quiet=True)
    assert (given.default_split(), scored(given)) == ("validation", scored(run.task))
    own_loop = changed(task, data="other.npz")
    assert trained(own_loop) | scored(own_loop) == set(range(100, 150))
    assert (own_loop.default_split(), len(scored(own_loop))) == ("validation", 5)


def test_a_split_is_taken_as_it_is_for_one_file_only(cli):
    save(slice(100))
    save(slice(100), "other.npz", INPUTS + (NUMBERS < 5)[:, None, None])
    dnc.save(untrained(ArrayFile(data="data.npz", num_classes=150, split_as_is=True)), "model.npz")
    _, output, _ = cli("evaluate", "--checkpoint_dir=model.npz", "--data=other.npz", "--json")
    assert json.loads(output)["split"] == "validation"


def test_a_fine_tuned_model_remembers_its_earlier_data(task):
    save(slice(100, 150), "other.npz")
    back = changed(fine_tuned(task, data="other.npz"), data="data.npz")
    assert (back.default_split(), scored(back)) == ("validation", scored(task))


def test_new_values_in_the_runs_own_file_may_be_the_old_ones(task):
    scored(task)
    save(slice(100), inputs=2 * INPUTS)
    with pytest.raises(ValueError, match=r"revised.*split_as_is"):
        scored(changed(task), "test")


def test_a_new_model_is_split_as_asked(task):
    task = dataclasses.replace(task, validation_share=0.5)
    run = dnc.train(untrained(task).config, task, short(0), quiet=True)
    assert run.scores.num_sequences == 50


@NOTE
def test_a_resume_on_a_grown_file_says_so_and_records_it(cli):
    save(slice(100))
    flags = "--task=arrays", "--data=data.npz", "--num_classes=150", "--checkpoint_dir=run"
    assert cli("train", *TINY_FLAGS, *flags, "--num_training_iterations=0")[::2] == (0, "")
    assert cli("train", "--checkpoint_dir=run")[::2] == (0, "")
    save(slice(150))
    code, _, error = cli("train", "--checkpoint_dir=run", "--num_training_iterations=1")
    assert code == 0 and "has changed" in error
    _, output, error = cli("evaluate", "--checkpoint_dir=run", "--json")
    assert (json.loads(output)["num_sequences"], error) == (15, "")


def test_a_resume_from_python_keeps_the_split_and_the_scales():
    def resume(count):
        task = Arrays(INPUTS[:count], NUMBERS[:count], num_classes=150)
        return dnc.train(untrained(task).config, task, short(0), "run", quiet=True).task

    first = resume(100)
    with pytest.warns(UserWarning, match="has changed"):
        second = resume(150)
    assert len(scored(second)) == 15 and not scored(second) & trained(first)
    stated = Arrays(INPUTS, NUMBERS, encoding=second.encoding)
    assert_close(*(next(each.held_out("validation")) for each in (second, stated)), 1e-5)
    assert second.encoding.input_scale == first.encoding.input_scale


@pytest.mark.parametrize("in_order", [False, True])
def test_copies_stay_on_one_side(in_order):
    arrays = np.tile(INPUTS[:50], (3, 1, 1)), np.tile(NUMBERS[:50], 3)
    task = Arrays(*arrays, num_classes=50, split_in_order=in_order)
    assert len(scored(task)) == 5 and not scored(task) & trained(task)
    task = Arrays(*arrays, num_classes=50, split_as_is=True)
    assert scored(task) & trained(task)


def windows(series, length, stride):
    return np.lib.stride_tricks.sliding_window_view(series, length)[::stride, :, None]


@pytest.mark.parametrize("stride", [1, 7, 15])
@pytest.mark.parametrize("shuffled", [False, True])
def test_overlapping_windows_are_split_in_order_and_apart(stride, shuffled):
    inputs = windows(np.arange(200.0 * stride), 20, stride)
    inputs = RNG.permutation(inputs) if shuffled else inputs
    settings = dict(targets=RNG.normal(size=len(inputs)), input_kind="real")
    with pytest.raises(ValueError, match=r"overlap.*split_in_order.*split_as_is"):
        Arrays(inputs, **settings)
    assert Arrays(inputs, **settings, split_as_is=True).describe().startswith("1")
    if not shuffled:
        task = Arrays(inputs, **settings, split_in_order=True)
        step = 1 / task.encoding.input_scale[0]
        gap = next(task.held_out("validation")).inputs.min() - task.sample(RNG, 5000).inputs.max()
        assert 0 < round(gap / step) <= stride


@pytest.mark.parametrize("form", ["centred", "standardised", "with positions"])
def test_windows_are_known_when_each_is_transformed(form):
    inputs = windows(50 + RNG.normal(size=500).cumsum(), 20, 1)
    inputs = np.float32(inputs - inputs[:, -1:] * (form != "with positions"))
    if form == "standardised":
        inputs /= inputs.std(1, keepdims=True)
    if form == "with positions":
        inputs = np.dstack([inputs, np.tile(np.linspace(0, 1, 20), (len(inputs), 1))])
    with pytest.raises(ValueError, match="overlap"):
        Arrays(inputs, RNG.normal(size=len(inputs)), padding="none")


@pytest.mark.parametrize("count", [30, 300, 3000])
@pytest.mark.parametrize("length", [20, 100])
def test_waves_of_one_frequency_are_no_windows(count, length):
    phases, heights = np.random.default_rng(count).random((2, count, 1))
    waves = (1 + heights) * np.sin(np.arange(length) / 4 + 7 * phases)
    assert Arrays(waves, heights).input_size == 1


def test_a_class_that_is_added_later_is_in_both_parts():
    labels = np.where(NUMBERS < 146, NUMBERS % 2, 2)
    first = Arrays(INPUTS[:100], labels[:100], num_classes=3)
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(150)
        grown = Arrays(INPUTS[order], labels[order], encoding=first.encoding)
        assert scored(grown.for_training(grown.trained_on)) == {0, 1, 2}


def test_windows_of_tokens_are_known():
    inputs = windows(RNG.integers(0, 4, 900), 40, 3)[..., 0]
    with pytest.raises(ValueError, match="overlap"):
        Arrays(inputs, RNG.normal(size=len(inputs)), num_tokens=4)


@pytest.mark.parametrize("count", [15, 40, 2000])
@pytest.mark.parametrize("length", [4, 12, 40])
@pytest.mark.parametrize("share", [0.5, 0.1])
def test_steps_that_match_by_chance_are_no_overlap(count, length, share):
    bits = np.random.default_rng(count).random((count, length, 1)) < share
    assert Arrays(bits, RNG.normal(size=count)).input_size == 1


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("classes", [2, 6])
def test_a_rare_class_is_in_both_parts(seed, classes):
    labels = np.random.default_rng(seed).permutation(np.maximum(NUMBERS // 2 - 75 + classes, 0))
    task = Arrays(INPUTS, labels)
    assert scored(task) == trained(task) == set(range(classes))


@pytest.mark.parametrize("rare, in_order", [([7], False), ([7, 9], True)])
def test_a_class_that_cannot_be_in_both_parts_is_refused(rare, in_order):
    with pytest.raises(ValueError, match=r"class.*split_as_is"):
        Arrays(INPUTS, np.isin(NUMBERS, rare), split_in_order=in_order)


def test_a_run_of_format_1_keeps_its_split_or_refuses(cli):
    shutil.copytree(cases.FOLDER / "lstm_rmsprop_sync", "run")
    np.savez("values.npz", **(arrays := cases.arrays("real")))
    flags = "evaluate", "--checkpoint_dir=run", "--data=values.npz", "--json"
    assert json.loads(cli(*flags, "--validation_share=0.5")[1])["num_sequences"] == 5
    np.savez("values.npz", **{name: array[::-1] for name, array in arrays.items()})
    assert "too old to tell" in cli(*flags)[2]
    assert json.loads(cli(*flags, "--split_as_is")[1])["num_sequences"] == 20


def test_a_run_of_format_1_resumes_with_the_scales_that_its_padding_set():
    shutil.copytree(DATA / "padded_arrays", "run")
    inputs = np.sin(np.arange(80.0) ** 2).reshape(20, 4, 1)
    inputs[:, 3] = 9
    task, old = Arrays(inputs, 3 * inputs + 1, np.tile([1, 1, 1, 0], (20, 1))), dnc.load("run")
    run = dnc.train(old.config, task, short(2), "run", quiet=True)
    assert (
        run.task.encoding.input_scale == old.task.encoding.input_scale != task.encoding.input_scale
    )
    now, before = (next(each.held_out("validation")) for each in (run.task, task))
    in_units = run.task.as_given(now, 0, now.targets), task.as_given(before, 0, before.targets)
    assert_close(*in_units, 1e-5)


# Tables. A value's whole part is its row's number.

VALUES = np.arange(200) + RNG.integers(1, 90, 200) / 100


def write(rows, dated, values=VALUES, name="table.csv"):
    pytest.importorskip("duckdb")
    days = (f"{np.datetime64('2021-01-01') + row}," * dated for row in rows)
    lines = map("{}{:.2f}\n".format, days, values[rows])
    Path(name).write_text("date," * dated + "sales\n" + "".join(lines))
    return name


def table(rows, dated):
    return Table(data=write(rows, dated), target="sales", window=4)


def due(task, split):
    values = (b.last + b.unit * b.targets[:, -1, 0] for b in task.held_out(split))
    return np.concatenate(list(values)).astype(int).tolist()


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize("revised", [False, True])
def test_no_cut_of_a_table_moves_back(dated, revised):
    task = table(range(100), dated)
    write(range(100), dated, VALUES + revised * 0.05 * (np.arange(200) == 3))
    for shares in dict(test_share=0.5), dict(validation_share=0.5):
        for each in changed(task, **shares), fine_tuned(task, **shares):
            assert (due(each, "validation"), due(each, "test")) == (
                [*range(80, 90)],
                [*range(90, 100)],
            )


@pytest.mark.parametrize("dated", [False, True])
def test_later_rows_are_the_test_until_the_table_is_cut_afresh(dated):
    task = table(range(100), dated)
    write(range(200), dated)
    assert due(changed(task), "test") == [*range(90, 200)]
    assert due(fine_tuned(task), "validation") == [*range(160, 180)]


@NOTE
def test_rows_without_times_are_known_where_they_have_moved():
    task = table(range(15, 200), dated=False)
    held = due(task, "test")
    write(range(200), dated=False)
    assert due(changed(task), "test") == held


@NOTE
def test_parameters_bring_their_record_to_a_new_task():
    dnc.save(untrained(table(range(100), dated=True)), "model.npz")
    run, new = (
        dnc.load("model.npz"),
        Table(data="table.csv", target="sales", window=4, test_share=0.5),
    )
    assert dnc.evaluate(run.config, run.params, new).num_sequences == 10
    tuned = dnc.train(run.config, new, short(0), params=run.params, quiet=True)
    assert due(tuned.task, "test") == [*range(90, 100)]


def test_an_earlier_test_from_adds_no_trained_rows():
    task = changed(table(range(100), dated=True), test_from="2021-02-01")
    with pytest.warns(UserWarning, match="has met 59 of the rows"):
        assert due(task, "test") == [*range(90, 100)]
    write(range(100), dated=True, values=VALUES + 0.05)
    assert due(dataclasses.replace(task, split_as_is=True), "test") == [*range(31, 100)]


@NOTE
def test_rows_are_known_after_their_dates_are_corrected():
    task = table(range(100), dated=True)
    write(range(50, 150), dated=True, values=np.roll(VALUES, 50))
    assert due(changed(task), "test") == [*range(90, 100)]


def test_a_table_that_was_given_to_train_follows_the_run():
    given = dataclasses.replace(
        Table(data=write(range(100), True), target="sales", window=4, test_share=0.4),
        test_share=0.1,
    )
    dnc.train(untrained(given).config, given, short(0), quiet=True)
    assert due(given, "test") == [*range(90, 100)]


def test_a_table_of_the_trained_period_has_nothing_to_hold_out():
    task, half = (
        table(range(100, 200), dated=True),
        write(range(100, 150), True, VALUES + 0.05, "half.csv"),
    )
    with pytest.raises(ValueError, match=r"trained on their period.*split_as_is"):
        fine_tuned(task, data=half)
    assert due(fine_tuned(task, data=half, split_as_is=True), "test") == [*range(145, 150)]
    earlier = fine_tuned(task, data=write(range(100), True, name="earlier.csv"))
    assert due(earlier, "test") == [*range(90, 100)]
    with pytest.warns(UserWarning, match="has met 90 of the rows"):
        assert due(changed(earlier, data="table.csv"), "test") == [*range(190, 200)]


def test_forecasts_are_labelled_by_what_the_model_has_met():
    task = fine_tuned(table(range(100), dated=True), test_share=0.5)
    labels = dnc.predict(untrained(task), "table.csv")["split"].tolist()
    assert labels == ["train"] * 79 + ["validation"] * 10 + ["test"] * 10 + ["future"]


def test_fine_tuning_on_a_table_finds_new_scales():
    task = table(range(100), dated=True)
    large = fine_tuned(task, data=write(range(100), True, 1000 * VALUES, "large.csv"))
    assert_close(*(next(each.held_out("test")).targets for each in (large, task)), 1e-5)


# Texts

BOOK, SEQUEL = ("".join(RNG.choice(list("abcdefgh  "), count)) for count in (40_000, 3000))


def text(content):
    Path("book.txt").write_text(content)
    return Text(data="book.txt")


def read(task, split="test"):
    batches = task.held_out(split)
    return "".join(task.vocabulary[n] for batch in batches for n in batch.targets[batch.mask > 0])


def test_no_cut_of_a_text_moves_back():
    task = text(BOOK)
    for each in changed(task, test_share=0.5), fine_tuned(task, test_share=0.5):
        assert (read(each, "validation"), read(each)) == (BOOK[36_000:38_000], BOOK[38_000:])
    text(BOOK + SEQUEL)
    assert read(changed(task)) == BOOK[38_000:] + SEQUEL


@NOTE
@pytest.mark.parametrize("most_marks", [10**6, 500])
@pytest.mark.parametrize(
    "edit",
    [
        lambda book: "b" + book,
        lambda book: book[5000:],
        lambda book: book.replace("  ", "\n"),
        lambda book: book[:9000] + "hh" + book[9000:9050] + "hh" + book[9050:],
    ],
    ids=["shifted", "shortened", "wrapped", "corrected"],
)
def test_an_edited_text_is_scored_on_its_test_alone(edit, most_marks, monkeypatch):
    monkeypatch.setattr(held_out, "_MOST_FINGERPRINTS", most_marks)
    task = text(BOOK)
    text(edit(BOOK))
    test, validation = ("".join(read(changed(task), s).split()) for s in ("test", "validation"))
    assert len(test) > 1000 and BOOK[38_000:].replace(" ", "").endswith(test)
    assert len(validation) > 1000 and validation not in BOOK[:36_000].replace(" ", "")
    assert validation[:50] in BOOK[36_000:].replace(" ", "")


def test_a_subclass_of_a_data_set_has_the_record_too():
    class Own(Text):
        pass

    config = untrained(text(BOOK)).config
    for share in 0.05, 0.5:
        run = dnc.train(config, Own(data="book.txt", test_share=share), short(0), "run", quiet=True)
    assert read(run.task) == BOOK[38_000:]


def test_another_text_is_scored_whole():
    task = text(BOOK)
    text(SEQUEL)
    assert read(changed(task)) == SEQUEL[1:]


def test_copies_within_a_text_are_not_held_out():
    with pytest.raises(ValueError, match=r"copies.*split_as_is"):
        fine_tuned(text(3 * SEQUEL))
    held = read(text(BOOK[:36_000] + BOOK[500:2000] + BOOK[37_500:]), "validation")
    assert len(held) > 400 and held in BOOK[37_500:38_000]
    assert len(read(text("the hare ran on\n" * 400))) == 320


@pytest.mark.parametrize("letters", ["abcdefgh ", "()[]"])
def test_lines_are_known_in_any_order(letters):
    lines = ["".join(RNG.choice(list(letters), 50)) + "\n" for _ in range(500)]
    task = text("".join(lines))
    text("".join(sorted(lines)))
    with pytest.raises(ValueError, match="No characters are held out"):
        read(changed(task))
    repeated = text("".join(RNG.permutation(4 * lines)))
    with pytest.raises(ValueError, match="No characters are held out"):
        read(repeated)
    assert len(read(dataclasses.replace(repeated, split_as_is=True))) == 5100


def test_a_text_of_format_1_is_not_known_again():
    stored = dnc.load(DATA / "1c6bcd3/stored/text_in_chunks").task
    text("".join(RNG.choice(stored.vocabulary, 500)))
    with pytest.raises(ValueError, match=r"too old to tell.*split_as_is"):
        read(dataclasses.replace(stored, data="book.txt"))


# bAbI. A story has as many more sentences as its number.


def babi(folder, train, test):
    Path(folder).mkdir()
    for part, numbers in ("train", train), ("test", test):
        stories = (
            "".join(f"{line} Ada left.\n" for line in range(1, n + 2)) + f"{n + 2} Who?\tada\t1\n"
            for n in numbers
        )
        Path(folder, f"qa1_{part}.txt").write_text("".join(stories))
    return Babi(data=folder, babi_tasks=1)


def numbers(task, split):
    return sorted(int(n) // 3 - 1 for b in task.held_out(split) for n in b.mask.argmax(1) - 2)


def test_our_split_of_babi_has_no_copies_but_its_own_stays():
    task = fine_tuned(babi("first", [*range(18), 3, 18], [4, 30]))
    assert (numbers(task, "validation"), numbers(task, "test")) == ([18], [4, 30])
    assert numbers(babi("doubled", 2 * [*range(10)], [30]), "validation") == [9]


@NOTE
def test_stories_that_were_met_in_other_files_are_not_scored():
    first = fine_tuned(babi("first", range(20), [30]))
    babi("second", [*range(40, 58), 5, 58], [6, 19, 31])
    for task in changed(first, data="second"), fine_tuned(first, data="second"):
        assert (numbers(task, "validation"), numbers(task, "test")) == ([58], [31])
    babi("alone", [0, 1], range(18))
    Path("alone/qa1_train.txt").unlink()
    with pytest.raises(ValueError, match="No stories are held out"):
        numbers(changed(first, data="alone"), "test")
    babi("reversed", range(19, -1, -1), [30])
    with pytest.raises(ValueError, match=r"No stories are held out.*split_as_is"):
        fine_tuned(first, data="reversed")


# Models that read ahead


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rolled(Linear):
    """A user's model that is given, at each step, the input of so many steps later."""

    ahead: int = 0

    def apply_with_state(self, params, batch, **options):
        return super().apply_with_state(
            params, batch.at[:, :4].set(batch[:, self.ahead :][:, :4]), **options
        )


def test_a_causal_task_refuses_a_model_that_reads_ahead():
    for task in dnc.tasks.NGrams(), text(SEQUEL):
        run = untrained(task)
        with pytest.raises(ValueError, match=r"is causal.*backward_size=0"):
            dnc.evaluate(dataclasses.replace(run.config, backward_size=2), run.params, task)
    task, params = Echo(), {"w": np.ones((4, 2))}
    task.causal = True
    with pytest.raises(ValueError, match=r"is causal.*Rolled reads ahead"):
        dnc.evaluate(Rolled(input_size=3, output_size=2, ahead=1), params, task)
    scores = dnc.evaluate(Rolled(input_size=3, output_size=2), params, task, num_sequences=8)
    assert (scores.num_sequences, scores.split) == (8, "test")
