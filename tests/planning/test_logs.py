import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ridgeline
from ridgeline import InputError, RidgelineWarning
from ridgeline.planning import measurements, request_logs

ONE = {"hardware": "H100 SXM", "tp": 1}
LENGTHS = {"input_tokens": 2000, "output_tokens": 300}


def saved(folder, text, name="log.csv"):
    (path := folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize("share", [0.2, 0.7])
def test_a_replay_of_poisson_arrivals_agrees_with_the_closed_form(model, tmp_path, share):
    rate = share * ridgeline.plan_serving(model("8b"), concurrency=200, **ONE, **LENGTHS)[0].requests_per_s
    log = saved(tmp_path, "input_tokens,output_tokens\n" + "2000,300\n" * 3000)
    [formula], [replay] = (
        ridgeline.plan_serving(model("8b"), rate=rate, replicas=1, **ONE, **each)
        for each in (LENGTHS, {"requests": log})
    )
    assert (replay.tpot_s, replay.ttft_s) == pytest.approx((formula.tpot_s, formula.ttft_s), rel=0.2)
    assert (replay.tpot_p99_s, replay.ttft_p99_s) == pytest.approx((formula.tpot_p99_s, formula.ttft_p99_s), rel=0.35)


def test_bursts_need_more_replicas_than_their_mean_rate(model, tmp_path):
    rows = "".join(f"{20 * (at // 100) + at % 100 / 100},2000,300\n" for at in range(600))
    log = saved(tmp_path, "arrival_s,input_len,output_len\n" + rows)
    [bursty] = ridgeline.plan_serving(model("8b"), requests=log, ttft_s=0.5, **ONE)
    assert bursty.replicas > ridgeline.plan_serving(model("8b"), rate=6, ttft_s=0.5, **ONE, **LENGTHS)[0].replicas
    [fewer] = ridgeline.plan_serving(model("8b"), requests=log, ttft_s=0.5, replicas=bursty.replicas - 1, **ONE)
    assert bursty.ttft_s <= 0.5 < fewer.ttft_s
    assert bursty.replayed["latency_s"].median <= bursty.replayed["latency_s"].p90


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(st.floats(0, 100), st.integers(1, 40_000), st.integers(1, 3000)), min_size=1, max_size=30))
def test_every_request_of_any_log_is_served(model, tmp_path_factory, requests):
    rows = "".join(f"{at:.6f},{prompt},{output}\n" for at, prompt, output in requests)
    log = saved(tmp_path_factory.mktemp("log"), "time,isl,osl\n" + rows)
    [plan] = ridgeline.plan_serving(model("8b"), requests=log, rate=1, replicas=1, max_sequences=4, **ONE)
    assert plan.replayed["tpot_s"].median > 15e9 / 3.35e12
    assert plan.replayed["latency_s"].p99 >= plan.replayed["ttft_s"].p99 > 0


@pytest.mark.parametrize(
    "text",
    [
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46.6805900,1200,30\n2023-11-16 18:15:48.1805900,7,5",
        "Our log\n\nArrival s;Prompt tokens;Completion tokens\n0;1.200;30\n1,5;7;5\n".encode("utf-16"),
        ',timestamp,input_length,output_length\n0,1700000001500,7,5\n1,1700000000000,"1,200",30.0\n',
        "arrival_ms,isl,osl\n100,1200,30\n1600,7,5\n",
    ],
    ids=["azure", "spreadsheet", "unix milliseconds, unsorted", "milliseconds"],
)
def test_logs_as_people_save_them(tmp_path, text):
    log = request_logs.read(saved(tmp_path, text))
    assert (log.prompts.tolist(), log.outputs.tolist()) == ([1200, 7], [30, 5])
    assert log.arrivals_s == pytest.approx([0, 1.5], abs=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2", "no column named input_tokens or output_tokens"),
        ("isl,osl\n5,-1", "line 2: osl is '-1'"),
        ("isl,osl\n5,0", "no request with both"),
        ("time,isl,osl\n01/02/2024 10:00,5,5", "neither seconds nor a time"),
    ],
)
def test_logs_that_cannot_be_read(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        request_logs.read(saved(tmp_path, text))


def test_what_a_log_leaves_out_is_said(tmp_path):
    with (
        pytest.warns(RidgelineWarning, match="1 requests with no prompt"),
        pytest.warns(RidgelineWarning, match="started"),
    ):
        assert request_logs.read(saved(tmp_path, "started,isl,osl\n1,5,0\n2,5,5")).prompts.tolist() == [5]


def test_a_long_log_is_planned_for_its_peak():
    times_s = np.concatenate([np.arange(100.0), 100 + np.arange(50) / 10, 110 + np.arange(100.0)])
    assert request_logs.Log(np.ones(250), np.ones(250), times_s).busiest(40).rate == pytest.approx(10)


def bench(plan, users, slower, added_ms):
    """As `vllm bench serve --save-result` writes it."""
    totals = {"completed": 10 * users, "total_input_tokens": 20_000 * users, "total_output_tokens": 3000 * users}
    means = {"mean_ttft_ms": slower * 1e3 * plan.ttft_s + added_ms, "mean_tpot_ms": slower * 1e3 * plan.tpot_s}
    return json.dumps({"request_rate": "inf", "max_concurrency": users, "num_prompts": 10 * users, **totals, **means})


def test_a_few_runs_recalibrate_other_loads(model, tmp_path):
    usual = {n: ridgeline.plan_serving(model("8b"), concurrency=n, **ONE, **LENGTHS)[0] for n in (2, 16, 48, 128)}
    path = saved(tmp_path, "\n".join(bench(usual[n], n, 1.5, 80) for n in (2, 16, 128)), "bench.json")
    plans = ridgeline.plan_serving(model("8b"), concurrency=48, measured=path, **ONE, **LENGTHS)
    assert (plans[0].tpot_s, plans[0].ttft_s) == pytest.approx(
        (1.5 * usual[48].tpot_s, 1.5 * usual[48].ttft_s + 0.08), rel=0.05
    )
    assert plans[0].tpot_high_s / plans[0].tpot_s < usual[48].tpot_high_s / usual[48].tpot_s
    assert "Recalibrated on your 3 runs" in plans.notes[0]
    with pytest.raises(InputError, match="doesn't say what it ran on"):
        ridgeline.plan_serving(model("8b"), concurrency=48, measured=path, **LENGTHS)


def test_runs_in_a_csv_name_their_own_hardware(tmp_path):
    text = "GPU;TP;input_len;output_len;concurrency;rate;TTFT ms;TPOT ms\nL4;2;100;50;4;;80,5;\nL4;2;100;50;;0,5;;20\n"
    closed, timed = measurements.read([saved(tmp_path, text)])
    assert (closed.hardware, closed.degrees, closed.ttft_s, closed.tpot_s) == ("L4", {"tp": 2}, 0.0805, None)
    assert (closed.demand.concurrency, timed.demand.rate, timed.tpot_s) == (4, 0.5, 0.02)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"completed": 5', "isn't valid JSON"),
        ("[1]", "isn't what"),
        ('{"completed": 0, "total_input_tokens": 0}', "how long its requests were"),
        ("isl,osl,concurrency\n1,2,3", "line 2 has neither"),
        ("isl,osl,tpot_ms\n1,2,3", "what the load was"),
        ("isl,osl,rate,tpot_ms\n1,2,3,fast", "mean_tpot_ms takes a number"),
    ],
)
def test_runs_that_cannot_be_read(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        measurements.read([saved(tmp_path, text)])


def test_replicas_that_take_turns_queue_alike_in_both_models(model, tmp_path):
    log, asked = saved(tmp_path, "isl,osl\n" + "2000,300\n" * 3000), {"rate": 100, "ttft_s": 0.15, "tail": True, **ONE}
    [formula], [replay] = (
        ridgeline.plan_serving(model("8b"), **asked, **each) for each in (LENGTHS, {"requests": log})
    )
    assert formula.replicas == pytest.approx(replay.replicas, rel=0.2)


def test_one_place_in_the_batch_is_the_textbooks_queue(model):
    given = {"replicas": 1, "max_sequences": 1, **ONE, **LENGTHS}
    [idle] = ridgeline.plan_serving(model("8b"), rate=1e-6, **given)
    for busy in 0.5, 0.9, 0.97:
        [plan] = ridgeline.plan_serving(model("8b"), rate=busy / idle.latency_s, **given)
        assert plan.ttft_s - idle.ttft_s == pytest.approx(busy * idle.latency_s / (2 * (1 - busy)), rel=0.15)


def test_a_burst_that_ends_may_queue(model, tmp_path):
    log = saved(tmp_path, "time,isl,osl\n" + "".join(f"{at / 200},2000,300\n" for at in range(200)))
    plans = ridgeline.plan_serving(model("8b"), requests=log, ttft_s=30, **ONE)
    assert plans.verdict.startswith("1 x H100 SXM serves these 200 requests")
    assert any("sustain only" in note for note in plans.notes)
    assert ridgeline.plan_serving(model("8b"), requests=log, ttft_s=30, rate=200, **ONE)[0].gpus > 15


def test_the_longest_request_must_fit_wherever_it_lies_in_a_log(model, tmp_path):
    log = saved(tmp_path, "time,isl,osl\n0,100000,10\n" + "".join(f"{1000 + at},100,10\n" for at in range(3100)))
    assert ridgeline.plan_serving(model("8b"), requests=log, hardware="L4", tp=1)[0].fits is False


def test_an_overloaded_run_corrects_only_by_its_tokens(model, tmp_path):
    usual = ridgeline.plan_serving(model("8b"), concurrency=2000, **ONE, **LENGTHS)[0]
    header = "isl,osl,rate,request_throughput,ttft_ms,tpot_ms,model\n"

    def corrected(ttft_ms):
        run = f"2000,300,15,{usual.requests_per_s},{ttft_ms},{1e3 * usual.tpot_s},meta-llama/Llama-3.1-8B"
        path = saved(tmp_path, header + run)
        return ridgeline.plan_serving(model("8b"), rate=100, **ONE, **LENGTHS, measured=path)[0], path

    (short, _), (long, path) = corrected(14_000), corrected(60_000)
    assert (short.gpus, short.ttft_s, short.tpot_s) == (long.gpus, long.ttft_s, long.tpot_s)
    assert abs(short.gpus - ridgeline.plan_serving(model("8b"), rate=100, **ONE, **LENGTHS)[0].gpus) <= 1
    with pytest.raises(InputError, match=r"70\.6B parameters"):
        ridgeline.plan_serving(model("70b"), rate=1, measured=path, **ONE | {"tp": 4}, **LENGTHS)
    with pytest.raises(InputError, match="No correction"):
        ridgeline.plan_serving(
            model("8b"), rate=1, measured=saved(tmp_path, f"{header}2000,300,1,1,,0.5,"), **ONE, **LENGTHS
        )
