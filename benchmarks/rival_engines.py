"""The other side of rivals.py: each engine at its best, answering questions from a process of its own."""

import ctypes
import statistics
import sys
import time
from functools import partial

import numpy as np

BURST_S = 0.25


def once(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def burst(run):
    """The median of calls in a row, after one that wakes the threads."""
    run()
    times_s = []
    while sum(times_s) < BURST_S:
        times_s.append(once(run))
    return statistics.median(times_s)


def python_help():
    from pydoc_data.topics import topics

    return topics["types"] + topics["execmodel"]


def onnxruntime(threads, path, inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.add_session_config_entry("session.force_spinning_stop", "1")  # it spins within a call, and not after it
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    run = partial(session.run, None, {each.name: inputs[each.name] for each in session.get_inputs()})
    return {"time": partial(burst, run), "output": lambda: run()[0]}


def openvino(threads, path, inputs):
    sys.modules["openvino_telemetry"] = None  # so that it reports to nobody
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(path, "CPU", settings)
    given = {each.any_name: inputs[each.any_name] for each in model.inputs}
    run = partial(model.create_infer_request().infer, given, share_inputs=True, share_outputs=True)
    return {"time": partial(burst, run), "output": lambda: run()[0].copy()}


def llama(threads, path, all_logits=False):
    import llama_cpp

    settings = {
        "n_ctx": 1024,
        "n_threads": threads,
        "n_threads_batch": threads,
        "logits_all": all_logits,
        "verbose": False,
    }
    models = [llama_cpp.Llama(path, flash_attn=flash, **settings) for flash in (False, True)]
    fastest = {}

    def generate(model, prompt, tokens):
        model.reset()
        model.eval([(7 * at + 1) % model.n_vocab() for at in range(prompt)])
        for at in range(tokens - 1):
            model.eval([at + 1])
        llama_cpp.llama_synchronize(model.ctx)

    def timed(*lengths):
        """With flash attention or without, whichever is faster."""
        if lengths not in fastest:
            runs = [partial(generate, model, *lengths) for model in models]
            fastest[lengths] = min(runs, key=lambda run: min(once(run), once(run)))
        return once(fastest[lengths])

    def perplexity(tokens, window):
        total = 0.0
        for first in range(0, len(tokens) - 1, window):
            piece = tokens[first : first + window + 1]
            models[0].reset()
            models[0].eval(piece[:-1])
            logits = models[0].scores[: len(piece) - 1]
            logits = logits - logits.max(1, keepdims=True)
            total += float((np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), piece[1:]]).sum())
        return np.exp(total / (len(tokens) - 1))

    return {"time": timed, "perplexity": perplexity}


def serve(pipe, engine, *arguments):
    answers = globals()[engine](*arguments)
    pipe.send(None)
    while True:
        question, *details = pipe.recv()
        pipe.send(answers[question](*details))


if __name__ == "__main__":  # FROM TO MIX
    import llama_cpp

    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{sys.argv[3]}")
    sys.exit(llama_cpp.llama_model_quantize(*map(str.encode, sys.argv[1:3]), ctypes.byref(settings)))
