"""The loops that give a step's summed output and its gradient, as expressions.

Where few parameters move the state, its derivatives are carried forwards beside it; otherwise adjoints run backwards.
Fused, that takes one loop or two. Split, only what is truly sequential stands in such loops; all else goes into loops
over many steps at once, which fill the lanes even for a single sequence. A tape carries the state, and what is
expensive to compute, from one loop to the next. Staggered, the state that waits on a long computation, as a walk does
on its learner's preferences, has a forward loop to itself.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from trialwise.compiler import expression as ex
from trialwise.compiler.derivatives import depending_on, pull_back, push_along, push_forward, stated_derivatives
from trialwise.compiler.expression import ONE, ZERO, Expr
from trialwise.compiler.step import Memory, Step

EXPENSIVE = ("exp", "log", "reciprocal", "sqrt", "library", "block")
MOST_TANGENTS = 2  # for each state; beyond this, adjoints were measured to be quicker
MOST_ADJOINTS_AS_MATRIX = 10  # beyond this, the matrix was measured to cost more than it saves
PRESENT = "step is present"  # an input, which is zero past the end of a lane's sequence
IS_PRESENT = ex.less(0, ex.symbol(PRESENT))

# Before the backward loop, loops take turns: number 0 runs in any order, 1 forwards, 2 in any order, and so on.
FIRST_UNORDERED, FIRST_FORWARDS, SECOND_FORWARDS = 0, 1, 3


@dataclass
class Loop:
    """One pass over the steps. It carries a state from `start`, and `reads` and `writes` nodes on the tape."""

    order: Literal["forwards", "backwards", "any"]
    start: Mapping[Expr, Expr] = field(default_factory=dict)
    following: Mapping[Expr, Expr] = field(default_factory=dict)
    reads: list[Expr] = field(default_factory=list)
    writes: dict[Expr, Expr] = field(default_factory=dict)  # each with its value

    def banks(self, memory: Memory) -> list[list[Expr]]:
        """The part of its state that lives in memory. An adjoint has the same slot as its state."""
        banks = [list(map(ex.symbol, bank)) for bank in memory.banks]
        banks += [list(map(_adjoint_of, bank)) for bank in banks]
        return [bank for bank in banks if bank[0] in self.following]


@dataclass(frozen=True)
class Derivatives:
    """A step, differentiated. A parameter's gradient is `of_step` summed over the steps, plus `through_start`."""

    forward: Loop
    backward: Loop
    of_step: Mapping[Expr, Expr]
    through_start: Mapping[Expr, Expr]


@dataclass(frozen=True)
class Plan:
    """The last loop also sums `plain` − log(`factor`), which is the output, and each parameter's derivative."""

    loops: list[Loop]
    plain: Expr
    factor: Expr
    factor_bound: float  # the factor lies between this and its inverse
    derivatives: Derivatives

    @property
    def sums(self) -> list[Expr]:
        return [self.plain, self.factor, *self.derivatives.of_step.values()]

    def computed_in(self, loop: Loop) -> list[Expr]:
        return [*loop.writes.values(), *loop.following.values(), *(self.sums if loop is self.loops[-1] else ())]

    @property
    def operations(self) -> int:
        """Of one step, roughly."""
        return sum(len(ex.in_order(self.computed_in(loop), set(loop.reads))) for loop in self.loops)

    def inputs(self) -> set[str]:
        """Every symbol that it reads, states among them."""
        on_steps = [node for loop in self.loops for node in (*loop.start.values(), *self.computed_in(loop))]
        return ex.symbols_in([*on_steps, *self.derivatives.through_start.values()])

    @property
    def tape(self) -> list[Expr]:
        return [node for loop in self.loops for node in loop.writes]


def plan_gradient(step: Step, parameters: Sequence[str], changing: Sequence[str], split: bool) -> Plan:
    """The loops for a step with one output. `changing` names the inputs that differ from step to step.

    With no `parameters` they give the output alone.
    """
    split = split and not step.memory.banks  # a bank's states must stay in one loop
    (output,) = step.outputs.values()
    score = ex.select(IS_PRESENT, output, 0)
    plain, factor, bound = _split_logs(score)
    start = {ex.symbol(name): each for name, each in step.start.items()}
    following = {ex.symbol(name): each for name, each in step.following.items()}
    forward = Loop("forwards", start, following)

    sources = [ex.symbol(name) for name in parameters]
    active = _active(start, following, sources, step.memory)
    moved = {source: _active(start, following, [source], step.memory) for source in sources}
    parameters_are_steady = set(parameters).isdisjoint(changing)
    tangents_are_few = sum(map(len, moved.values())) <= MOST_TANGENTS * len(active)
    # Memory is slow to reach, so it holds one adjoint for each state, never several tangents.
    if not sources or (parameters_are_steady and tangents_are_few and not step.memory.banks):
        derivatives = _by_tangents(score, forward, moved)
        if not (split or (_after_blocks(following) and not sources)):
            return Plan([derivatives.forward], plain, factor, bound, derivatives)
    else:
        derivatives = _by_adjoints(score, forward, sources, active)
        if split and len(active) <= MOST_ADJOINTS_AS_MATRIX:
            derivatives = replace(derivatives, backward=_as_matrix(score, forward, derivatives.backward, active))

    sums = [plain, factor, *derivatives.of_step.values()]
    loops = _schedule(
        derivatives.forward, derivatives.backward, sums, changing, split, staggered=not (split or step.memory.banks)
    )
    return Plan(loops, plain, factor, bound, derivatives)


def _by_tangents(score: Expr, forward: Loop, moved: Mapping[Expr, list[Expr]]) -> Derivatives:
    """Forward mode: the derivatives of the state that each parameter has `moved` are added to the state."""
    start, following = dict(forward.start), dict(forward.following)
    partial = pull_back([(score, ONE)], [*moved, *start])
    of_step = {}
    for source, states in moved.items():
        tangents = [ex.symbol(f"tangent of {each.detail} by {source.detail}") for each in states]
        direction = {source: ONE, **dict(zip(states, tangents, strict=True))}
        through_state = sum(partial[each] * direction[each] for each in states)
        of_step[source] = ex.select(IS_PRESENT, partial[source] + through_state, 0)
        onward = push_along([following[each] for each in states], direction)
        start.update(zip(tangents, push_forward([start[each] for each in states], source), strict=True))
        following.update(zip(tangents, onward, strict=True))
    return Derivatives(Loop("forwards", start, following), Loop("backwards"), of_step, dict.fromkeys(moved, ZERO))


def _adjoint_of(state: Expr) -> Expr:
    return ex.symbol(f"adjoint of {state.detail}")


def _by_adjoints(score: Expr, forward: Loop, sources: list[Expr], active: list[Expr]) -> Derivatives:
    """Reverse mode: a backward loop carries the derivative of all later scores by each `active` state."""
    adjoint = {each: _adjoint_of(each) for each in active}
    later = [(forward.following[each], adjoint[each]) for each in active]
    derivative = pull_back([(score, ONE), *later], [*sources, *active])
    through_start = pull_back([(forward.start[each], adjoint[each]) for each in active], sources)
    earlier_adjoints = {adjoint[each]: derivative[each] for each in active}
    backward = Loop("backwards", dict.fromkeys(earlier_adjoints, ZERO), earlier_adjoints)
    # Past its end a lane's state stands still, and so stays finite; its adjoints there are zero.
    following = {each: ex.select(IS_PRESENT, value, each) for each, value in forward.following.items()}
    of_step = {each: derivative[each] for each in sources}
    return Derivatives(Loop("forwards", forward.start, following), backward, of_step, through_start)


def _as_matrix(score: Expr, forward: Loop, backward: Loop, active: list[Expr]) -> Loop:
    """The adjoints' recursion as a matrix and a vector, which can be found beforehand for many steps at once."""
    jacobian = {state: pull_back([(forward.following[state], ONE)], active) for state in active}
    of_score = pull_back([(score, ONE)], active)
    following = {}
    for state in active:
        terms = (ex.sealed(jacobian[later][state]) * _adjoint_of(later) for later in active)
        following[_adjoint_of(state)] = sum(terms, ex.sealed(of_score[state]))
    return replace(backward, following=following)


def _schedule(
    forward: Loop, backward: Loop, sums: list[Expr], changing: Sequence[str], split: bool, staggered: bool
) -> list[Loop]:
    """Share the work among loops. A node's `home` is the number of the loop that computes it for the later ones."""
    wanted = list(forward.following.values())
    if split:
        wanted += [*sums, *backward.following.values()]
    else:  # the outputs of one block share their work, so none is left to the backward loop
        wanted += [node for node in ex.in_order(sums) if node.op == "block"]
    varying = ex.reached(wanted, {*map(ex.symbol, changing), *forward.following})
    home = _homes(wanted, forward.following, varying, split, staggered)

    loops = []
    last_unordered = _next_loop(max(home.values(), default=FIRST_UNORDERED), forwards=False)
    for number in range(last_unordered + 1):
        following = {each: value for each, value in forward.following.items() if home[each] == number}
        start = {each: forward.start[each] for each in following}
        loops.append(Loop("forwards" if _runs_forwards(number) else "any", start, following))
    home |= dict.fromkeys(backward.following, len(loops))
    loops.append(backward)
    if split:
        loops.append(Loop("any"))  # for the sums
        for number, loop in enumerate(loops):
            for node in _frontier(loop, varying):
                home[node] = min(home.get(node, number), number - 1)

    _connect_by_tape(loops, home, sums)
    return [loop for loop in loops if loop.writes or loop.following or loop is loops[-1]]


def _connect_by_tape(loops: list[Loop], home: Mapping[Expr, int], sums: list[Expr]) -> None:
    """Have each loop read what it needs of earlier loops' nodes, and have those loops write it."""
    for number, loop in reversed(list(enumerate(loops))):
        earlier = {node for node, place in home.items() if place < number}
        roots = [*loop.following.values(), *loop.writes, *(sums if loop is loops[-1] else [])]
        loop.reads = [node for node in ex.in_order(roots, earlier) if node in earlier]
        for node in loop.reads:
            loops[home[node]].writes[node] = node


def _runs_forwards(number: int) -> bool:
    return number % 2 == FIRST_FORWARDS


def _next_loop(number: int, forwards: bool) -> int:
    """The first loop of this kind, from `number` on."""
    return number if _runs_forwards(number) == forwards else number + 1


def _active(
    start: Mapping[Expr, Expr], following: Mapping[Expr, Expr], sources: list[Expr], memory: Memory
) -> list[Expr]:
    """The state that moves with a parameter."""
    active: list[Expr] = []
    while True:
        moving = depending_on([*start.values(), *following.values()], [*sources, *active])
        names = memory.with_banks(each.detail for each in start if start[each] in moving or following[each] in moving)
        found = [each for each in start if each.detail in names]
        if found == active:
            return active
        active = found


def _frontier(loop: Loop, varying: set[Expr]) -> list[Expr]:
    """What a sequential loop uses that does not wait on its own state, and so is better computed beforehand."""
    waiting = ex.reached(loop.following.values(), set(loop.following))
    # A comparison is no number that the tape could hold, so its operands stand in for it.
    ready = {node for node in varying - waiting if not ex.is_comparison(node)}
    return [node for node in ex.in_order(loop.following.values(), ready) if node in ready and node.args]


def _homes(
    roots: list[Expr], following: Mapping[Expr, Expr], varying: set[Expr], split: bool, staggered: bool
) -> dict[Expr, int]:
    """The number of the loop in which each state and each expensive node is computed."""
    nodes = ex.in_order(roots)
    sequential = _on_cycles(nodes, following) if split else set(nodes)
    # What lies within a shortcut may never be computed, but the inputs of its block will be.
    certain = set(ex.in_order(roots, below=lambda node: () if node.op == "shortcut" else node.args))
    worth_taping = {node for node in nodes if node.op in EXPENSIVE and node in varying and node in certain}

    # A node comes no earlier than its operands, and a state no earlier than its next value. Repeat until both hold.
    earliest = dict.fromkeys(nodes, FIRST_UNORDERED) | dict.fromkeys(following, FIRST_FORWARDS)
    if staggered:
        earliest |= dict.fromkeys(_after_blocks(following), SECOND_FORWARDS)
    while True:
        for node in nodes:
            if node.args:
                ready = max(earliest[each] for each in ex.operands(node))
                earliest[node] = _next_loop(ready, forwards=node in sequential) if node in worth_taping else ready
        needed = {state: _next_loop(earliest[value], forwards=True) for state, value in following.items()}
        too_early = {state: number for state, number in needed.items() if earliest[state] < number}
        if not too_early:
            break
        earliest |= too_early

    home = {state: earliest[state] for state in following}
    for node in nodes:
        if node in worth_taping:
            taped = [*ex.operands(node)] if node.op == "block" else [node]
            # A block's derivatives are formed with its value, while their common terms are at hand; unless that is
            # one step at a time, and a later loop can take many.
            if node.op == "block" and not (split and node in sequential):
                taped += stated_derivatives(node)
            for each in taped:
                if each.args:
                    home.setdefault(each, earliest[node])
    return home


def _after_blocks(following: Mapping[Expr, Expr]) -> list[Expr]:
    """The states whose next value waits on a long computation."""
    return [state for state, value in following.items() if any(each.op == "block" for each in ex.in_order([value]))]


def _on_cycles(nodes: list[Expr], following: Mapping[Expr, Expr]) -> set[Expr]:
    """The nodes whose value on one step bears on their value on a later one."""
    reads: dict[Expr, frozenset[Expr]] = {}  # the states that each node is computed from
    for node in nodes:
        reads[node] = frozenset([node] if node in following else []).union(*(reads[each] for each in ex.operands(node)))
    # The states that bear on each state after any number of steps, by Warshall's transitive closure.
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


def _split_logs(node: Expr) -> tuple[Expr, Expr, float]:
    """Write the node as plain − log(factor), so that one log serves many steps. Also the factor's bound."""
    if node.op == "log":
        return ZERO, 1 / node.args[0], node.detail or math.inf
    if node.op == "stated":
        return _split_logs(node.args[0])
    if node.op == "negate":
        plain, factor, bound = _split_logs(node.args[0])
        return -plain, factor.args[0] if factor.op == "reciprocal" else 1 / factor, bound
    if node.op in ("add", "select"):
        (plain, factor, bound), (other_plain, other_factor, other_bound) = map(_split_logs, node.args[-2:])
        if node.op == "add":
            return plain + other_plain, factor * other_factor, bound * other_bound
        taken = ex.apply("select", node.args[0], 1, 0)
        return ex.select(taken, plain, other_plain), ex.select(taken, factor, other_factor), max(bound, other_bound)
    return node, ONE, 1.0
