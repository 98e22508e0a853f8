"""Which of the things that a script repeats ends a step."""

from hypothesis import given
from hypothesis import strategies as st

from ridgeline.watching.leads import MAX_RESTARTS, Beat, Leads

BEATS = {
    "m": Beat("module", "model", "Model", 1000),
    "h": Beat("module", "head", "Head", 10),
    "l": Beat("module", "loss", "Loss"),
    "b": Beat("backward", None, "backward()"),
    "D": Beat("optimizer", "D", "D.step"),
    "G": Beat("optimizer", "G", "G.step"),
}


def steps(text, leads=None):
    """The steps after the last change of lead."""
    leads, found, since = leads or Leads(), [], ""
    for letter in text:
        since += letter
        if event := leads.hear(BEATS[letter]):
            found, since = [*found, since] if event == "step" else [], ""
    return found


def test_accumulation_is_one_step():
    assert steps("mlbmlbmlbD" * 4) == ["mlbmlbmlbD"] * 3


def test_a_first_evaluation_gives_way_to_training():
    assert steps("m" * 50 + "mbD" * 3) == ["mbD"] * 2


def test_updates_by_hand_end_at_the_backward_pass():
    assert steps("mlb" * 3) == ["mlb"] * 2


def test_inference_goes_by_the_largest_module_that_repeats():
    assert set(steps("lllhm" * 5)) == {"lllhm"}
    assert set(steps("m" + "h" * 9)) == {"h"}


@given(st.integers(1, 6), st.booleans())
def test_a_step_has_a_turn_of_every_optimizer(critic_turns, critic_first):
    cycle = "D" * critic_turns + "G" if critic_first else "G" + "D" * critic_turns
    found = steps(cycle * 6)
    assert len(found) >= 3
    assert all(sorted(step) == sorted(cycle) for step in found)


def test_the_next_folds_steps_are_counted_without_starting_afresh():
    leads = Leads()
    events = [leads.hear(Beat("optimizer", fold, "Adam.step", 100)) for fold in range(5) for _ in range(8)]
    assert events.count("lead") == 1
    assert len([*filter(None, events)]) + leads.missed == 40


def test_a_sweep_of_unlike_models_starts_afresh_only_so_often():
    leads = Leads()
    events = [leads.hear(Beat("optimizer", width, "Adam.step", width)) for width in range(20) for _ in range(4)]
    assert events.count("lead") == 1 + MAX_RESTARTS
    assert "unlike" in events


def test_a_named_kind_shuts_out_the_others():
    assert steps("mbmbD" * 2, Leads("module")) == ["bm", "bDm", "bm"]
