"""In each source, `made` makes a tensor, and `losses` keeps it."""

from textwrap import dedent

import pytest

from ridgeline.capture.stacks import Locator
from ridgeline.roofline.memory.keepers import Sources

KEPT = {
    "through a model's output": """
        losses, sizes, plain = [], [], []
        for i in range(1):
            outputs = made()
            loss = outputs.loss
            sizes.append(loss.shape[0])
            plain.append(float(loss))
            plain.append(loss.detach())
            losses.append(
                {"step": i, "loss": loss}
            )
        """,
    "on its own line": """
        losses = []
        for i in range(1):
            losses += [made()]
        """,
    "returned, under a key that changes": """
        def step():
            metrics = {}
            metrics["loss"] = made()
            return metrics
        losses = {}
        for i in range(1):
            result = step()
            losses[i] = result
        """,
    "by a logger": """
        class Log:
            losses = []
            def record(self, step, value):
                self.losses.append(value)
        for i in range(1):
            loss = made()
            Log().record(i, value=loss)
        """,
    "by a hook": """
        losses = []
        def hook(module, inputs, output):
            losses.append(output)
        def collate(samples):
            batch = []
            batch.append(samples)
        made()
        """,
    "past a list that each turn makes afresh": """
        losses = []
        for i in range(1):
            parts = []
            parts.append(made())
            losses.extend(parts)
        """,
}


class Anything:
    def __getattr__(self, _):
        return self

    __call__ = __getitem__ = lambda self, *_: self
    __float__ = lambda self: 0.0  # noqa: E731


def traced(tmp_path, source):
    """Its sources, and its frames as it called `made`."""
    (path := tmp_path / "train.py").write_text(dedent(source))
    locator, frames = Locator([tmp_path]), []

    def made(*_):
        frames.extend(frame for frame in locator.here().frames if frame.file == "train.py")
        return Anything()

    exec(compile(path.read_text(), path, "exec"), {"made": made})
    return Sources({"train.py": str(path)}), frames, path.read_text().splitlines()


@pytest.mark.parametrize("way", KEPT)
def test_the_container_is_found(tmp_path, way):
    sources, frames, lines = traced(tmp_path, KEPT[way])
    keeper = sources.container(frames, needs_graph=True)
    assert keeper.name.endswith("losses") and not keeper.is_bounded
    assert lines[keeper.frame.line - 1].strip().startswith(keeper.name) and "= []" not in lines[keeper.frame.line - 1]


def test_no_container_is_guessed_among_several(tmp_path):
    source = "def one(x):\n    a.append(x)\ndef two(x):\n    b.append(x)\nmade()\n"
    sources, frames, _ = traced(tmp_path, source)
    assert sources.container(frames, needs_graph=False) is None


def test_a_state_is_named_where_it_is_carried_over(tmp_path):
    source = """
        def forward(x, h):
            h = made(x, h)
            return x, h
        hidden = None
        out, hidden = forward(1, hidden)
        """
    sources, frames, _ = traced(tmp_path, source)
    keeper = sources.variable(frames)
    assert (keeper.name, keeper.frame.line) == ("hidden", 6)
