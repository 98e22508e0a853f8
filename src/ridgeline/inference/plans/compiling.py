"""From a traced call to its plan."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from torch import Tensor

from ridgeline.inference.graphs.calls import Call, Layout, mapped
from ridgeline.inference.graphs.nodes import NATIVE_DTYPES, Node
from ridgeline.inference.graphs.sizes import Dim, Size, formula, product
from ridgeline.inference.graphs.structures import Outcome, Uncapturable
from ridgeline.inference.graphs.tracer import Tracer
from ridgeline.inference.plans import caches, moves, products
from ridgeline.inference.plans.lowering import Lowering, lowers
from ridgeline.inference.plans.plan import REPLAY, Computed, Given, InTorch, Placed, Plan, Sizes
from ridgeline.inference.plans.program import ALIGNMENT, Table
from ridgeline.inference.plans.views import Buffer, View, dense_strides, fresh
from ridgeline.kernels import rungs


@lowers("torch")
def _in_torch(lowering: Lowering, node: Node) -> View:
    """It gets copies, laid out as torch had them, so it can neither spoil a value nor tell the difference."""
    call: Call = node.facts[0]
    given: list[Any] = []
    for each, (dtype, order) in zip(node.inputs, call.layouts, strict=True):
        if each.op in ("held", "input") and each.dtype is dtype and not call.writes:
            given.append(lowering.graph.held[each.facts[0]] if each.op == "held" else Given(each.facts[0]))
        elif each.op == "result" and (dtype not in NATIVE_DTYPES or not all(each.shape)):
            if call.writes and not given and all(each.shape) and len(lowering.users[each]) > 1:
                raise Uncapturable(f"it changes a {dtype} tensor in place")
            given.append(lowering.view(each))
        else:
            given.append(lowering.write(fresh(each.shape, dtype, order), each))
    results = [fresh(each.shape, each.dtype, each.facts[1]) for each in call.results]
    lowering.views.update(zip(call.results, results, strict=True))
    lowering.program.add(None, (call, given, results), [each for each in given if type(each) is View], results)
    return fresh(())


class _Compiler:
    def __init__(self, tracer: Tracer, outcome: Outcome) -> None:
        self.tuples: dict[str, int] = {}
        self.outputs: list[tuple[int, int, Any]] = []
        self._tracer, self._inputs = tracer, {id(t): at for at, t in enumerate(tracer.inputs)}
        self._made = {
            id(t): tracer.node_of(t) for t in outcome.leaves if isinstance(t, Tensor) and not tracer.is_outside(t)
        }
        self.lowering = Lowering(tracer.graph, list(self._made.values()))
        self._extended: dict[Node, int] = {}
        self._kept = {}
        cached = self._made.keys() & outcome.cached
        for t in outcome.leaves:
            kept = caches.kept(self._made[id(t)], t.dtype) if id(t) in cached else None
            if kept and kept.joined not in self._extended:
                self._kept[id(t)] = kept
                self._extend(kept.joined)
        products.fuse(self.lowering)
        self.lowering.lower()
        self.leaves = [self._leaf(each) for each in outcome.leaves]

    def tuple_at(self, value: Any) -> int:
        text = f"({''.join(f'{formula(each)},' for each in value)})" if type(value) is tuple else formula(value)
        return self.tuples.setdefault(text, len(self.tuples))

    def _output(self, view: View, how: Any) -> tuple[str, int]:
        self.outputs.append((self.tuple_at(view.shape), self.tuple_at(view.strides), how))
        return "output", len(self.outputs) - 1

    def _extend(self, joined: Node) -> None:
        old, *new = joined.inputs
        strides = dense_strides(joined.resized(joined.ndim - 2, caches.room_for(joined.shape[-2])))
        view = View(buffer := Buffer(), 0, joined.shape, strides, old.dtype)
        buffer.home = self._output(view, old.facts[0])
        self._extended[joined] = buffer.home[1]
        self.lowering.instead[joined] = lambda: moves.join(self.lowering, view, joined.ndim - 2, new, old.shape[-2])

    def _leaf(self, leaf: Any) -> Callable[[list[Tensor], list[Tensor], list[Any]], Any]:
        if type(leaf) is Size:
            at = self.tuple_at(leaf)
            return lambda inputs, outputs, tuples: tuples[at]
        if id(leaf) in self._inputs:
            at = self._inputs[id(leaf)]
            return lambda inputs, outputs, tuples: inputs[at]
        if id(leaf) not in self._made:
            return lambda inputs, outputs, tuples: leaf
        node = self._made[id(leaf)]
        if kept := self._kept.get(id(leaf)):
            at, start, length = self._extended[kept.joined], self.tuple_at(kept.start), self.tuple_at(node.shape[-2])
            if node is not kept.joined:
                return lambda inputs, outputs, tuples: outputs[at].narrow(-2, tuples[start], tuples[length])
        else:
            at = self._own(node, Layout.of(leaf))
        return lambda inputs, outputs, tuples: outputs[at]

    def _own(self, node: Node, layout: Layout) -> int:
        """The step that computes it writes straight into the output, if that leaves it as torch would."""
        lowering, wanted = self.lowering, fresh(node.shape, *layout)
        view = None if lowering.is_pending(node) else lowering.view(node)
        buffer = view and view.buffer
        is_whole = view and buffer and not buffer.home and view.dtype is layout.dtype and view.is_dense(layout.order)
        if (
            is_whole
            and buffer
            and formula(buffer.nbytes) == formula(product(node.shape) * layout.dtype.itemsize)
            and not self._torch_has(buffer)
        ):
            buffer.home = self._output(wanted, layout.dtype)
            return buffer.home[1]
        if layout.dtype not in NATIVE_DTYPES:
            raise Uncapturable(f"it returns a {layout.dtype} tensor")
        assert wanted.buffer
        wanted.buffer.home = self._output(wanted, layout.dtype)
        if all(node.shape):
            lowering.write(wanted, node)
        return wanted.buffer.home[1]

    def _torch_has(self, buffer: Buffer) -> bool:
        return any(
            self.lowering.views[each].buffer is buffer
            for node in self._tracer.graph.effects
            if node.op == "torch"
            for each in node.facts[0].results
        )

    def _placed(self, view: View) -> Placed:
        assert view.buffer
        return Placed(view.buffer.slot, self.tuple_at(view.shape), self.tuple_at(view.strides), view.dtype)

    def in_torch(self, call: Call, given: list[Any], results: list[View]) -> InTorch:
        tensors = (self._placed(each) if type(each) is View else each for each in given)

        def stand_in(each: Any) -> Any:
            return (
                next(tensors) if type(each) is Node else Computed(self.tuple_at(each)) if type(each) is Size else each
            )

        return InTorch(
            call.name, call.function, mapped(stand_in, call.arguments), list(map(self._placed, results)), call.writes
        )


def _source(numbers: list[Dim], conditions: list[str], slots: list[list[Dim]], *results: Any) -> Iterator[str]:
    yield "def sizes(numbers):"
    for name, at in {size.formula: at for at, size in enumerate(numbers) if type(size) is Size}.items():
        yield f" {name} = numbers[{at}]"
    yield f" if numbers != [{','.join(map(formula, numbers))}]: return None"
    yield from (f" if not {condition}: return None" for condition in conditions)
    yield " slots = [at := 0]"
    for sizes in slots:
        yield f" slots.append(at := at + (max(0,{','.join(map(formula, sizes))}) + {ALIGNMENT - 1} & -{ALIGNMENT}))"
    yield " return Sizes([{}], slots, [{}], {})".format(*(",".join(each) for each in results))


def compiled(tracer: Tracer, outcome: Outcome, numbers: list[Dim], description: str, *, rigid: bool) -> Plan:
    compiler = _Compiler(tracer, outcome)
    program, read_inputs = compiler.lowering.program, sorted(compiler.lowering.read_inputs)
    rungs.build([REPLAY[0], *(source for source, _ in program.kernels())])
    slots = program.slots()
    table, parts = Table(read_inputs, len(compiler.outputs), len(slots)), list[Any]()
    for is_native, run in groupby(sorted(program.steps, key=lambda step: step.phase), lambda step: bool(step.kernel)):
        steps = list(run)
        parts += [table.encode(steps)] if is_native else [compiler.in_torch(*step.arguments) for step in steps]
    lines = _source(
        numbers, list(tracer.graph.conditions), slots, table.formulas, compiler.tuples, [formula(program.work)]
    )
    scope: dict[str, Any] = {"Sizes": Sizes, "room": caches.room}
    exec("\n".join(lines), scope)  # arithmetic on the sizes, which has no text of the model's
    parts = [table.finished(part) if type(part) is list else part for part in parts]
    constants = [t for t in tracer.graph.held if not tracer.is_outside(t)]
    return Plan(
        description, scope.pop("sizes"), table.numbers(), parts, read_inputs, compiler.outputs, compiler.leaves,
        outcome, constants, program.kernels(), rigid,
    )  # fmt: skip
