"""The schedule, driven by made-up scores. Nothing trains."""

import math

import pytest

import dnc
from dnc._checkpoints.run import BestScore
from dnc._training.schedule import Position, Schedule

START = Position(step=0, dropped=0, stage=0, outcome="running", scores={})


def schedule(stages=1, goal="accuracy", **settings):
    return Schedule(dnc.TrainConfig(**{"report_interval": 10} | settings), stages, goal)


def scoring(accuracy, loss=1.0, full=None, asked=None):
    def score(stage, limit):
        if asked is not None:
            asked.append((stage, limit))
        return {"accuracy": accuracy if limit or full is None else full, "loss": loss}

    return score


def drive(rules, *reports, at=START):
    """Returns the position after each report of an accuracy and a loss, until the run ends."""
    positions = []
    for accuracy, loss in reports:
        at = rules.advance(at, [1.0] * 10, scoring(accuracy, loss))
        positions.append(at)
        if at.outcome != "running":
            break
    return positions


def test_pauses_fall_on_reports_checkpoints_and_the_end():
    rules, steps = schedule(checkpoint_interval=15, num_training_iterations=33), [0]
    while steps[-1] < 33:
        steps.append(rules.next_pause(steps[-1]))
    assert steps == [0, 10, 15, 20, 30, 33]
    assert schedule(report_interval=10**6, checkpoint_interval=-1).next_pause(1000) == 2000


@pytest.mark.parametrize(
    "quick, full, outcome, limits",
    [(0.5, 1, "running", [32]), (1, 0.5, "running", [32, None]), (1, 1, "solved", [32, None])],
)
def test_only_the_full_score_solves(quick, full, outcome, limits):
    asked = []
    score = scoring(quick, full=full, asked=asked)
    assert schedule(report_sequences=32).advance(START, [1.0] * 10, score).outcome == outcome
    assert [limit for _, limit in asked] == limits


def test_nothing_is_scored_between_reports_unless_the_run_ends():
    asked, rules = [], schedule()
    score = scoring(0.5, asked=asked)
    assert rules.advance(START, [1.0] * 3, score).outcome == "running" and not asked
    assert rules.advance(START, [1.0] * 3, score, out_of_time=True).outcome == "finished"
    assert rules.advance(START, [1.0] * 3, score, True, True).outcome == "interrupted"


def test_a_cooldown_runs_to_a_report_and_only_its_end_is_judged():
    positions = drive(schedule(cooldown_iterations=25), (0, 1), (1, 1), (0, 1), (1, 1), (1, 1))
    assert [at.cooldown_end for at in positions] == [0, 50, 50, 50, 0]
    assert [at.outcome for at in positions] == [*["running"] * 4, "solved"]


def test_a_cooldown_that_ends_unsolved_gives_way_to_training_and_then_to_another():
    positions = drive(schedule(cooldown_iterations=10), (1, 1), (0, 1), (0, 1), (1, 1), (1, 1))
    assert [at.cooldown_end for at in positions] == [20, 0, 0, 50, 0]
    assert positions[-1].outcome == "solved"


def test_only_the_full_score_begins_or_ends_a_cooldown():
    rules, lucky = schedule(cooldown_iterations=10), scoring(1, full=0.5)
    assert not rules.advance(START, [1.0] * 10, lucky).cooldown_end
    assert rules.advance(START._replace(cooldown_end=10), [1.0] * 10, lucky).outcome == "running"


def test_patience_does_not_end_a_cooldown():
    assert (
        drive(schedule(cooldown_iterations=40, patience=1), *[(1, 1)] * 5)[-1].outcome == "solved"
    )


def test_a_limit_cuts_a_cooldown_short():
    rules = schedule(cooldown_iterations=100, num_training_iterations=20)
    ended = drive(rules, (1, 1), (1, 1))[-1]
    assert ended.outcome == "solved"
    longer, resumed = schedule(cooldown_iterations=100), ended._replace(outcome="running")
    assert longer.begin(resumed, scoring(1), True, False).outcome == "running"
    assert drive(rules, (1, 1), (0, 1))[-1].outcome == "finished"


@pytest.mark.parametrize("early_stop, updates, end", [(True, 5, 30), (False, 5, 0), (True, 0, 0)])
def test_a_stored_cooldown_goes_on_only_if_the_settings_allow_one(early_stop, updates, end):
    rules = schedule(early_stop=early_stop, cooldown_iterations=updates)
    stored = START._replace(cooldown_end=30)
    assert rules.begin(stored, scoring(1), False, False).cooldown_end == end


def test_a_curriculum_moves_on_and_is_solved_only_at_its_end():
    positions = drive(schedule(stages=3), (1, 1), (0.5, 1), (0.9, 1), (0.95, 1), (1, 1))
    assert [at.stage for at in positions] == [1, 1, 2, 2, 2]
    assert [at.outcome for at in positions] == [*["running"] * 4, "solved"]
    assert [at.record.step for at in positions] == [10, 20, 30, 40, 50]


def test_the_best_has_the_highest_accuracy_and_then_the_lowest_loss():
    reports = (math.nan, math.nan), (0.5, 3), (0.4, 1), (0.5, 2), (0.5, 2), (0.6, 9)
    assert [at.record.step for at in drive(schedule(), *reports)] == [10, 20, 20, 40, 40, 60]
    assert drive(schedule(goal=None), *reports)[-1].record.step == 30


def test_a_solved_run_is_its_own_best():
    rules = schedule()
    lucky = rules.advance(START, [1.0] * 10, scoring(1, loss=0.1, full=0.5))
    assert rules.advance(lucky, [1.0] * 10, scoring(1, loss=0.2)).record.step == 20


def test_a_lowered_target_does_not_make_a_worse_model_the_best():
    good = schedule().advance(START, [1.0] * 10, scoring(0.7, loss=0.1))
    solved = schedule(target_accuracy=0.5).advance(good, [1.0] * 10, scoring(0.55, loss=2))
    assert (solved.outcome, solved.record.step) == ("solved", 10)


def test_patience_lasts_while_accuracy_or_loss_improves():
    reports = (0.5, 5), (0, 4), (0, 3), (0, 3), (0.6, 9), (0, 3), (0.6, 9), (1, 0)
    positions = drive(schedule(patience=2), *reports)
    assert [at.record.waited for at in positions] == [0, 0, 0, 1, 0, 1, 2]
    assert (positions[-1].outcome, positions[-1].record.step) == ("stalled", 50)
    resumed = positions[-1]._replace(outcome="running")
    assert schedule(patience=2).begin(resumed, scoring(0), False, False).outcome == "stalled"
    assert schedule(patience=3).begin(resumed, scoring(0), False, False).outcome == "running"


def test_an_interruption_right_after_a_report_does_not_repeat_it():
    rules = schedule(stages=3)
    (at,) = drive(rules, (1, 1))
    assert rules.advance(at, [], scoring(1), interrupted=True) == at._replace(outcome="interrupted")


def test_a_record_stands_on_a_resume_only_if_the_best_still_scores_the_same():
    rules = schedule()
    record = drive(rules, (0.5, 2), (0.4, 1), (0.4, 1))[-1].record
    assert rules.recall(record, 10, 0, scoring(0.5, 2)).record is record
    anew = rules.recall(record, 10, 0, scoring(0.25, 7)).record
    assert anew == BestScore(10, (0, 0.25, -7), (0, -7), 0)
    assert rules.recall(BestScore(), 10, 0, scoring(0.5, 2)).record.step == 10


def test_dropped_updates_delay_a_checkpoint_and_then_end_the_run():
    rules = schedule(checkpoint_interval=10)
    at = rules.advance(START, [1.0] * 9 + [math.nan], scoring(0))
    assert not rules.saves(at, saved_step=0)
    at = rules.advance(at, [1.0] * 3, scoring(0))
    assert rules.saves(at, saved_step=0) and not rules.saves(at, saved_step=10)
    at = rules.advance(at, [math.nan] * 50 + [1.0], None)
    assert (at.outcome, at.dropped, rules.saves(at, 0)) == ("diverged", 51, False)


def test_a_goal_that_is_no_score_is_named():
    with pytest.raises(ValueError, match="goal is speed, but its scores are accuracy, loss"):
        drive(schedule(goal="speed"), (0, 0))
