import io
import re

import pytest
import script_profiles
from msgspec.structs import replace
from rich.console import Console
from support import FIXTURES

import ridgeline
from ridgeline.records import Samples
from ridgeline.report.profile import ProfileView
from ridgeline.report.profile.text import run_summary


def rendered(profile, width, top=3):
    console = Console(width=width)
    with console.capture() as capture:
        console.print(ProfileView(profile, top=top))
    return capture.get()


@pytest.mark.parametrize("width", [80, 140])
def test_no_figure_is_cut_off(width):
    profile = ridgeline.load(FIXTURES / "profile-1.json")
    text = rendered(profile, width)
    assert all(ridgeline.units.seconds(row.recoverable_s) in text for row in profile.rows[:3])
    assert max(map(len, text.splitlines())) <= width


def test_names_are_neither_markup_nor_escape_codes():
    profile = ridgeline.load(FIXTURES / "profile-1.json")
    rows = [replace(row, op="[red]x\x1b[2J", module="[/b]") for row in profile.rows]
    text = rendered(replace(profile, rows=rows), 140)
    assert "[red]x\\x1b[2J" in text
    assert "[/b]" in text


def flat(text):
    return " ".join(text.split())


@pytest.mark.parametrize("width", [80, 140])
def test_the_answer_comes_first_and_the_whole_fits_two_screens(width):
    lines = rendered(script_profiles.training(), width, top=12).splitlines()
    first = flat(" ".join(lines[:24]))
    assert "10.0 steps/s 320 samples/s 40,960 tokens/s 31% model FLOP utilisation" in first
    assert "marked by AdamW.step. Time: measured, mean of 3 steps" in first
    assert "backward 40.0 ms 40%" in first
    assert "20.0 ms The loader is slow train.py:10 x, y = next(batches)" in first
    assert len(lines) <= 100 and max(map(len, lines)) <= width


@pytest.mark.parametrize("width", [80, 140])
def test_lines_python_and_memory(width):
    text = flat(rendered(script_profiles.training(), width, top=12))
    assert '60.0 ms 12.0 ms 40.0 ms nets/model.py:8 return self.head(x, "logits")' in text
    assert "5.00 ms ? train.py:11" in text
    assert "20.0 ms loading data, at train.py:10 4.00 ms Python in wandb" in text
    assert "1.00 GB of tensors at the peak, in the forward phase" in text
    assert "700 MB activations in h.*.mlp, at nets/model.py:8" in text
    assert "12.0 MB Memory grows train.py:12 losses.append(loss)" in text


def test_the_bar_divides_as_the_step_does_even_in_ascii():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii", errors="replace")
    Console(file=stream, width=100).print(ProfileView(script_profiles.training()))
    stream.seek(0)
    assert "%" * 20 + "#" * 25 + "=" * 40 + "+" * 10 + "." * 5 in stream.read().splitlines()


def test_every_finding_is_named_and_a_larger_top_gives_all_in_full():
    profile = script_profiles.training()
    findings = [replace(profile.findings[0], title=f"Cause {n}.", advice=f"Fix {n}.") for n in range(8)]
    profile = replace(profile, findings=findings)
    brief, full = (rendered(profile, 80, top) for top in (12, 24))
    assert len(re.findall(r"Cause \d\.\s+train.py:10", brief)) == 8
    assert (brief.count("Fix "), full.count("Fix ")) == (4, 8)


@pytest.mark.parametrize("at_stake_bytes", [None, 0])
def test_memory_of_unknown_size_is_not_shown_as_nothing(at_stake_bytes):
    profile = script_profiles.training()
    findings = [*profile.findings[:-1], replace(profile.findings[-1], at_stake_bytes=at_stake_bytes)]
    text = flat(rendered(replace(profile, findings=findings), 80))
    assert "? Memory grows train.py:12 losses.append(loss) What was seen." in text


def test_rounding_errors_are_not_shown_as_times():
    profile = script_profiles.training()
    lines = [replace(profile.lines[0], floor_s=3e-11, python_s=1e-19)]
    assert "60.0 ms <1 µs 40.0 ms nets/model.py:8" in flat(rendered(replace(profile, lines=lines), 80))


def test_generation_shows_its_prefill():
    text = flat(rendered(script_profiles.generating(), 80))
    assert "100 ms a decode step against" in text and "800 ms a prefill against" in text
    assert "Prefill took 25% of the time in generate(), and decode 75%." in text
    assert "as long as 8.0 decode steps" in text and "The prompt is long" in text


def test_a_run_with_times_only():
    text = flat(rendered(script_profiles.times_only(), 80))
    assert "100 ms a step. No ops were captured" in text and "ran out of memory" in text
    assert "Ops" not in text


def test_a_script_with_no_loop_has_no_rate_of_steps():
    profile = script_profiles.training()
    text = flat(rendered(replace(profile, run=replace(profile.run, kind="script", steps=1)), 80))
    assert "100 ms for the whole script" in text and "No loop was found" in text
    assert "steps/s" not in text and "finished after 200 s." in text


def test_stalls_are_set_against_the_median_where_the_headline_is_the_mean():
    profile = replace(script_profiles.training(), samples=Samples([0.05] * 9 + [0.55]))
    assert profile.verdict.endswith("and the median step is 50.0 ms.")


def test_the_summary_of_a_run():
    assert run_summary(script_profiles.RUN) == (
        "The script finished after 200 s and 1,200 steps."
        " Its time: steps 60%, evaluation 25%, checkpoints 9%, start-up 5%, profiling 1%."
    )


def test_the_users_code_and_names_stay_text():
    text = rendered(script_profiles.named("[red]x\x1b[2J[/b]"), 140, top=12)
    assert "\x1b[2J" not in text
    assert "[red]x\\x1b[2J[/b]:10  [red]x\\x1b[2J[/b]" in text
