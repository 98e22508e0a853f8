"""Reporters, here threads, meet at a store on loopback as they do at torchrun's."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import paper_profile
from torch.distributed import TCPStore

from ridgeline.records import Split, Timeline
from ridgeline.records.script import Throughput
from ridgeline.roofline import gathering
from ridgeline.roofline.company import Company, Summary
from ridgeline.traces.timeline import collective
from ridgeline.watching import board

PROFILE = paper_profile(lambda: torch.ones(4).exp())
BRIEF = gathering.Patience(2, 20)


def summary(rank, wait_s, doubt_s=0.0):

    timeline = Timeline(
        rank=rank,
        device=None,
        total=Split("a step", 1, 1 - wait_s, wait_s, 0, 0),
        steps=None,
        collective_s=wait_s,
        collectives=[collective("all_reduce", 8, 3, 1, wait_s, wait_s)],
    )
    speed = Throughput(steps_per_s=1, samples_per_s=8)
    return Summary(
        timeline=timeline, doubt_s=doubt_s, lines=[], throughput=speed, is_data_parallel=True, ending="running"
    )


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setenv("TORCH_CPP_LOG_LEVEL", "FATAL")
    with socket.create_server(("127.0.0.1", 0)) as listening:
        number = listening.getsockname()[1]
        store = TCPStore("127.0.0.1", number, is_master=True, master_listen_fd=listening.detach())
    yield store.port


def meet(port, waits_s, patience=BRIEF):
    """Those that write a report, of three. A wait of None is a rank with no step."""
    boards = {rank: board.Board(board.Job(rank, 3, "127.0.0.1", port, "run/0"), 1) for rank in waits_s}

    def take_part(rank):
        summarise = waits_s[rank] and (lambda: summary(rank, waits_s[rank]))
        return gathering.gather(boards[rank], summarise, lambda _: PROFILE, patience)

    with ThreadPoolExecutor(3) as pool:
        return {rank: outcome for rank, outcome in zip(waits_s, pool.map(take_part, waits_s), strict=True) if outcome}


def test_rank_0_gets_the_stragglers_profile_however_large(port, monkeypatch):
    monkeypatch.setattr(board, "PIECE_BYTES", 100)
    ((rank, outcome),) = meet(port, {0: 0.5, 1: 0.5, 2: 0.1}).items()
    assert (rank, outcome.company.shown, outcome.profile.flops) == (0, 2, PROFILE.flops)
    assert outcome.company.straggler.lag_s == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("waits_s", "writer", "missing"),
    [({0: 0.5, 1: 0.5}, 0, 2), ({1: 0.5, 2: 0.5}, 1, 0), ({0: None, 1: 0.5, 2: 0.5}, 1, 0)],
)
def test_a_rank_that_never_reports_costs_a_note(port, waits_s, writer, missing):
    ((rank, outcome),) = meet(port, waits_s).items()
    assert rank == writer
    assert f"Rank {missing} reported no steps" in outcome.company.notes(rank)[1]
    assert "of the 2 that reported" in outcome.company.notes(rank)[0]


def test_a_late_rank_0_writes_no_second_report(port):
    assert list(meet(port, {1: 0.5, 2: 0.5})) == [1]
    assert not meet(port, {0: 0.5})


def test_only_rank_0_says_that_there_is_nothing(port):
    assert meet(port, dict.fromkeys(range(3))) == {0: gathering.Outcome(None)}


def test_without_a_store_rank_0_reports_alone(monkeypatch):
    monkeypatch.setenv("TORCH_CPP_LOG_LEVEL", "FATAL")
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        ((rank, outcome),) = meet(unanswered.getsockname()[1], {0: 0.5, 1: 0.1, 2: 0.5}).items()
    assert (rank, len(outcome.company.summaries)) == (0, 1)


@pytest.mark.parametrize(("wait_s", "doubt_s", "is_named"), [(0.3, 0.01, True), (0.3, 0.1, False), (0.47, 0, False)])
def test_a_straggler_stands_out_from_the_steps_scatter(wait_s, doubt_s, is_named):
    assert bool(Company(2, [summary(0, 0.5, doubt_s), summary(1, wait_s, doubt_s)]).straggler) == is_named
