"""What a stack says of a moment."""

import pytest

from ridgeline.records import Frame
from ridgeline.roofline.excerpts import masked
from ridgeline.sites import COLLECTOR, site_of

MAIN = Frame("train.py", 30, "<module>")
LOADER = "torch/utils/data/dataloader.py:__next__"
MODULE = "torch/nn/modules/module.py:_call_impl"
STEP = "torch/optim/optimizer.py:wrapper"


def frame(text):
    file, function = text.split(":")
    return Frame(file, 5, function, file.partition("/")[0] if "/" in file else None)


@pytest.mark.parametrize(
    ("stack", "phase", "task", "file"),
    [
        ([LOADER, "data.py:__getitem__", MODULE], "data", "loader", "data.py"),
        (["tqdm/std.py:__iter__", LOADER], "data", "loader", "train.py"),
        (["tqdm/std.py:update"], "other", "logging", "train.py"),
        (["utils.py:log_metrics"], "other", "logging", "utils.py"),
        (["torch/nn/functional.py:log_softmax"], "other", "dispatch", "train.py"),
        (["policy.py:log_prob"], "other", "python", "policy.py"),
        (["utils.py:get_batch"], "data", "loader", "utils.py"),
        (["transformers/tokenization_utils_base.py:__call__"], "data", "tokenising", "train.py"),
        ([MODULE, "model.py:forward"], "forward", "python", "model.py"),
        (["torch/autograd/__init__.py:backward", MODULE], "backward", "dispatch", "train.py"),
        ([STEP], "optimizer", "dispatch", "train.py"),
        ([STEP, "lightning/loops/automatic.py:closure"], "other", "library", "train.py"),
        ([STEP, "lightning/loops/automatic.py:closure", "lit.py:training_step"], "forward", "python", "lit.py"),
        (["sklearn/metrics/_ranking.py:roc_auc_score", "re/__init__.py:match"], "other", "library", "train.py"),
    ],
)
def test_phase_task_and_line(stack, phase, task, file):
    site = site_of([MAIN, *map(frame, stack)])
    assert (site.phase, site.task, site.file) == (phase, task, file)


def test_the_collector_keeps_the_line_that_set_it_off():
    site = site_of([MAIN, frame(MODULE), COLLECTOR])
    assert (site.task, site.place) == ("garbage collection", "train.py:30")


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ('data = np.load("/home/ada/corpus.npy")', "ada"),
        ("# copied from /mnt/lab7/runs", "lab7"),
        (r'root = r"C:\Users\ada\data"', "ada"),
        ('out = "/scratch"', "scratch"),
        ('wandb.login(key="abcdefghij")', "abcdefghij"),
        ('os.environ["HF_TOKEN"] = "opensesame"', "opensesame"),
        ('url = "s3://user:pw@bucket/x"', "bucket"),
    ],
)
def test_paths_and_secrets_are_masked(line, secret):
    assert secret not in masked(line)


@pytest.mark.parametrize("line", ["y = a/b/c", "y = x.sum() /n/ 2", 'open("data/train/x.bin")', "z = (q @ k) / d // 2"])
def test_ordinary_code_is_kept(line):
    assert masked(line) == line
