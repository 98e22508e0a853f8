"""A run's time, divided on a made-up clock."""

import pytest

from ridgeline.records import Frame, Site
from ridgeline.watching.leads import Beat
from ridgeline.watching.ledger import Doze, Ledger

LEAD = Beat("optimizer", 0, "SGD.step")
SITE = Site((Frame("train.py", 7, "evaluate"),))


class Script:
    def __init__(self):
        self.now, self.ledger, self.steps = 10.0, Ledger(0.0), []

    def span(self, seconds):
        self.now += seconds
        return self.now - seconds, self.now

    def call(self, seconds, *, training=True, grad=True, model="model"):
        if self.ledger.is_evaluation(model, training):
            self.ledger.evaluated(self.span(seconds), SITE if grad else None)
        else:
            self.ledger.called(model, self.span(seconds), training, grad)

    def train(self, **how):
        self.call(1, **how)
        self.ledger.differentiated()
        self.span(2)
        self.steps.append(self.ledger.end_turn(self.now, is_first=not self.steps).step())

    def run(self):
        return self.ledger.summary(LEAD, self.now, "finished")


def test_evaluation_and_checkpoints_are_apart_and_the_parts_add_up():
    script = Script()
    script.call(5, training=False, grad=False)
    for step in range(6):
        script.train()
        if step in (2, 5):
            script.call(4, training=False, grad=False)
            script.ledger.turn.saves.append(script.span(0.5))
    script.span(0.25)
    run = script.run()
    assert (run.steps, run.steps_s, run.evaluation_s, run.checkpoint_s) == (6, 15, 13, 1)
    assert (run.start_up_s, run.other_s, run.wall_s) == (13, 0.25, script.now)
    assert [step.time_s for step in script.steps[1:]] == [3] * 5
    assert [bool(step.oddity) for step in script.steps[1:]] == [False, False, True, False, False]


def test_a_teacher_in_every_step_is_part_of_it():
    script = Script()
    for _ in range(5):
        script.call(4, training=False, grad=False, model="teacher")
        script.train()
    assert script.run().evaluation_s == 0
    assert script.steps[-1].time_s == 7


def test_evaluation_without_eval_mode_shows_by_being_rare():
    script = Script()
    for step in range(8):
        if step == 5:
            script.call(4, grad=False)
        script.train()
    assert script.run().evaluation_s == 4


@pytest.mark.parametrize("is_back_in_training_mode", [True, False])
def test_evaluation_with_gradients_is_told_from_training_in_evaluation_mode(is_back_in_training_mode):
    script = Script()
    script.train()
    script.call(4, training=False)
    script.call(4, training=False)
    script.train(training=is_back_in_training_mode)
    script.train(training=is_back_in_training_mode)
    assert script.run().evaluation_s == 8
    assert [step.time_s for step in script.steps[1:]] == [3, 3]
    assert script.ledger.graded_site == (SITE if is_back_in_training_mode else None)


def test_dozed_steps_are_booked_together_without_our_pauses_or_what_follows_them():
    ledger = Ledger(0.0)
    ledger.end_turn(10.0, is_first=True)
    ledger.doze = Doze(source=0, wake_s=99.0, steps=5, last_s=21.0)
    ledger.pause((12.0, 13.0))
    ledger.pause((22.0, 24.0))
    ledger.wake()
    run = ledger.summary(LEAD, 30.0, "finished")
    assert (run.steps, run.steps_s, run.profiling_s, run.other_s, run.start_up_s) == (6, 10.0, 3.0, 7.0, 10.0)


@pytest.mark.parametrize("lengths", [[1] * 8, [5, 40, 8, 60, 10, 12, 5, 60]])
def test_an_agents_acting_is_part_of_its_step(lengths):
    script = Script()
    for length in lengths:
        for _ in range(length):
            script.call(1, training=False, grad=False)
        script.train()
    assert [step.time_s for step in script.steps[1:]] == [length + 3 for length in lengths[1:]]
