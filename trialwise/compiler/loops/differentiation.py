"""The loops that give a step's summed output and its gradient, as expressions.

Where few parameters move the state, its derivatives are carried forwards beside it; otherwise adjoints run backwards.
Fused, that takes one loop or two. Split, only what is truly sequential stands in such loops; all else goes into loops
over many steps at once, which fill the lanes even for a single sequence. A tape carries the state, and what is dear to
compute, from one loop to the next.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from trialwise.compiler import expression as ex
from trialwise.compiler.derivatives import depending_on, pull_back, push_along, push_forward
from trialwise.compiler.expression import ONE, ZERO, Expr
from trialwise.compiler.step import Step

DEAR = ("exp", "log", "reciprocal", "sqrt", "library", "block")
MOST_TANGENTS = 2  # for each state; beyond this, adjoints were measured to be quicker
PRESENT = "step is present"


@dataclass
class Stage:
    order: Literal["forwards", "backwards", "any"]
    start: Mapping[Expr, Expr] = field(default_factory=dict)
    following: Mapping[Expr, Expr] = field(default_factory=dict)
    reads: list[Expr] = field(default_factory=list)
    writes: list[Expr] = field(default_factory=list)


class Plan:
    """The last stage also sums `plain` − log(`factor`), which is the output, and each parameter's slope."""

    def __init__(self, step: Step, parameters: Sequence[str], changing: Sequence[str], split: bool) -> None:
        present, (output,) = ex.less(0, ex.symbol(PRESENT)), step.outputs.values()
        score = ex.select(present, output, 0)
        self.plain, self.factor = _split_logs(score)
        start = {ex.symbol(name): each for name, each in step.start.items()}
        following = {ex.symbol(name): each for name, each in step.following.items()}
        sources = list(map(ex.symbol, parameters))
        active = _active(start, following, sources)
        moved = {source: _active(start, following, [source]) for source in sources}
        if {*parameters}.isdisjoint(changing) and sum(map(len, moved.values())) <= MOST_TANGENTS * len(active):
            slopes = _with_tangents(score, start, following, moved)
            self.slopes = {each: ex.select(present, slopes[each], 0) for each in sources}
            self.start_slopes: Mapping[Expr, Expr] = dict.fromkeys(sources, ZERO)
            backward = Stage("backwards")
            if not split:
                self.stages, self.tape = [Stage("forwards", start, following)], []
                return
        else:
            adjoint = {each: ex.symbol(f"adjoint of {each.detail}") for each in active}
            slopes = pull_back([(score, ONE), *((following[e], adjoint[e]) for e in active)], [*sources, *active])
            self.slopes = {each: slopes[each] for each in sources}
            self.start_slopes = pull_back([(start[each], adjoint[each]) for each in active], sources)
            backward = Stage(
                "backwards", dict.fromkeys(adjoint.values(), ZERO), {adjoint[e]: slopes[e] for e in active}
            )
            # Past its end a lane's state stands still, and so stays finite; its adjoints there are zero.
            following = {each: ex.select(present, value, each) for each, value in following.items()}
        sums = [self.plain, self.factor, *self.slopes.values()]

        wanted = [*following.values(), *([*sums, *backward.following.values()] if split else [])]
        varying = ex.reached(wanted, {*map(ex.symbol, changing), *following})
        home = _homes(wanted, following, varying, split)
        self.stages = []
        for index in range((max(home.values(), default=0) + 3) // 2 * 2 - 1):
            own = [each for each in following if home[each] == index]
            order: Literal["forwards", "any"] = "forwards" if index % 2 else "any"
            self.stages.append(
                Stage(order, {each: start[each] for each in own}, {each: following[each] for each in own})
            )
        home |= dict.fromkeys(backward.following, len(self.stages))
        self.stages += [backward, Stage("any")] if split else [backward]
        for index, stage in enumerate(self.stages if split else ()):
            for node in _frontier(stage, varying):
                home[node] = min(home.get(node, index), index - 1)

        for index, stage in reversed(list(enumerate(self.stages))):
            earlier = {node for node, place in home.items() if place < index}
            roots = [*stage.following.values(), *stage.writes, *(sums if stage is self.stages[-1] else [])]
            stage.reads = [node for node in ex.in_order(roots, earlier) if node in earlier]
            for node in stage.reads:
                if node not in self.stages[home[node]].writes:
                    self.stages[home[node]].writes.append(node)
        self.stages = [each for each in self.stages[:-1] if each.writes or each.following] + self.stages[-1:]
        self.tape = [node for stage in self.stages for node in stage.writes]


def _with_tangents(
    score: Expr, start: dict[Expr, Expr], following: dict[Expr, Expr], moved: Mapping[Expr, list[Expr]]
) -> Mapping[Expr, Expr]:
    """The score's slopes, once the derivatives of the state that each parameter has `moved` are added to the state."""
    slopes = dict(pull_back([(score, ONE)], [*moved, *start]))
    for source, states in moved.items():
        tangents = [ex.symbol(f"tangent of {each.detail} by {source.detail}") for each in states]
        direction = {source: ONE, **dict(zip(states, tangents, strict=True))}
        slopes[source] += sum(slopes[each] * direction[each] for each in states)
        onward = push_along([following[each] for each in states], direction)
        start.update(zip(tangents, push_forward([start[each] for each in states], source), strict=True))
        following.update(zip(tangents, onward, strict=True))
    return slopes


def _active(start: Mapping[Expr, Expr], following: Mapping[Expr, Expr], sources: list[Expr]) -> list[Expr]:
    """The state that moves with a parameter."""
    active: list[Expr] = []
    while True:
        moving = depending_on([*start.values(), *following.values()], [*sources, *active])
        found = [each for each in start if start[each] in moving or following[each] in moving]
        if found == active:
            return active
        active = found


def _frontier(stage: Stage, varying: set[Expr]) -> list[Expr]:
    """What a sequential stage uses that does not wait on its own state, and so is better computed beforehand."""
    waiting = ex.reached(stage.following.values(), set(stage.following))
    # A comparison is no number that the tape could hold, so its operands stand in for it.
    ready = {node for node in varying - waiting if not ex.is_comparison(node)}
    return [node for node in ex.in_order(stage.following.values(), ready) if node in ready and node.args]


def _homes(roots: list[Expr], following: Mapping[Expr, Expr], changing: set[Expr], split: bool) -> dict[Expr, int]:
    """The stage in which each state and each dear node is computed: odd ones run forwards, even ones in any order."""
    nodes = ex.in_order(roots)
    cyclic = _on_cycles(nodes, following) if split else set(nodes)
    stage = dict.fromkeys(nodes, 0) | dict.fromkeys(following, 1)
    while True:
        for node in nodes:
            if node.args:
                latest = max(stage[each] for each in ex.operands(node))
                stage[node] = latest + (node.op in DEAR and node in changing and latest % 2 != (node in cyclic))
        needed = {each: stage[value] | 1 for each, value in following.items()}
        if all(stage[each] >= place for each, place in needed.items()):
            break
        stage |= {each: max(stage[each], place) for each, place in needed.items()}
    home = {each: stage[each] for each in following}
    for node in nodes:
        if node.op in DEAR and node in changing:
            # A block's slopes are formed with its value, while their common terms are at hand.
            for each in node.args[::2] if node.op == "block" else [node]:
                if each.args:
                    home.setdefault(each, stage[node])
    return home


def _on_cycles(nodes: list[Expr], following: Mapping[Expr, Expr]) -> set[Expr]:
    """The nodes whose value on one step bears on their value on a later one."""
    reads: dict[Expr, frozenset[Expr]] = {}
    for node in nodes:
        reads[node] = frozenset([node] if node in following else []).union(*(reads[each] for each in ex.operands(node)))
    history = {each: {each, *reads[value]} for each, value in following.items()}
    for middle in following:
        for each in following:
            if middle in history[each]:
                history[each] |= history[middle]
    return {
        node
        for state, value in following.items()
        for node in ex.in_order([value])
        if any(state in history[each] for each in reads[node])
    }


def _split_logs(node: Expr) -> tuple[Expr, Expr]:
    """Write the node as plain − log(factor), so that one log serves a product over many steps."""
    if node.op == "log":
        return ZERO, 1 / node.args[0]
    if node.op == "sloped":
        return _split_logs(node.args[0])
    if node.op == "negate":
        plain, factor = _split_logs(node.args[0])
        return -plain, factor.args[0] if factor.op == "reciprocal" else 1 / factor
    if node.op in ("add", "select"):
        (plain, factor), (other_plain, other_factor) = map(_split_logs, node.args[-2:])
        if node.op == "add":
            return plain + other_plain, factor * other_factor
        taken = ex.apply("select", node.args[0], 1, 0)
        return ex.select(taken, plain, other_plain), ex.select(taken, factor, other_factor)
    return node, ONE
