"""Expressions as LLVM instructions on vectors, one sequence, draw or particle a lane."""

from collections.abc import Iterable
from typing import Any

from trialwise.compiler import expression as ex
from trialwise.compiler.expression import Expr
from trialwise.compiler.machine.arithmetic import FUSE, Arithmetic
from trialwise.compiler.machine.precision import DOUBLE


class Lanes(Arithmetic):
    def _instruction(self, node: Expr, args: list[Any]) -> Any:
        builder = self.builder
        match node.op:
            case "constant":
                return self.constant(node.detail)
            case "add" | "multiply":
                return (builder.fadd if node.op == "add" else builder.fmul)(*args, flags=FUSE)
            case "negate":
                return builder.fneg(args[0], flags=FUSE)
            case "reciprocal":
                # A root and a division would queue for the one divider, so single precision may refine an estimate.
                may_estimate = node.args[0].op == "sqrt" and self.precision is not DOUBLE and self.width > 1
                return builder.fdiv(
                    self.constant(1.0), args[0], flags=("arcp", "afn", "ninf", *FUSE) if may_estimate else ()
                )
            case "less" | "equal":
                return builder.fcmp_ordered("<" if node.op == "less" else "==", *args)
            case "divide":
                return builder.fdiv(*args)
            case "and":
                return builder.and_(*args)
            case "not":
                return builder.not_(args[0])
            case "select":
                return builder.select(*args)
            case "abs" | "sqrt" | "floor":
                return self._intrinsic("fabs" if node.op == "abs" else node.op, args[0])
            case "exp" | "log":
                return getattr(self, node.op)(args[0])
            case "uniform":
                return self._uniform(*args)
            case "library":
                return self._library(node.detail, args[0])
            case "stated" | "block":
                return args[0]
        raise KeyError(f"no value was given for {node}")

    def evaluate(self, roots: Iterable[Expr], known: dict[Expr, Any]) -> list[Any]:
        """Emit what the roots need beyond the `known` values, and add it to them."""
        roots = list(roots)
        nodes = ex.in_order(roots, known, below=lambda node: () if node.op == "shortcut" else ex.operands(node))
        for node in nodes:
            if node.op == "shortcut" and node not in known:
                self._branch([each for each in nodes if each.op == "shortcut" and each.args[0] is node.args[0]], known)
            elif node not in known:
                known[node] = self._instruction(node, [known[each] for each in ex.operands(node)])
        return [known[root] for root in roots]

    def _branch(self, shortcuts: list[Expr], known: dict[Expr, Any]) -> None:
        """Emit some shortcuts that have one condition."""
        (truth, *_), quick, exact = zip(*(each.args for each in shortcuts), strict=True)
        if self.precision is DOUBLE:
            known.update(zip(shortcuts, self.evaluate(exact, known), strict=True))
            return
        # What both ways need comes first, so that the code after them can use it too.
        of_exact = set(ex.in_order(exact, known))
        self.evaluate([node for node in ex.in_order(quick, known) if node in of_exact], known)
        fails = self._any(self._compare("==", self.evaluate([truth], known)[0], 0.0))
        results = [self.variable(self.constant(0.0)) for _ in shortcuts]
        with self.builder.if_else(fails, likely=False) as ways:
            for way, values in zip(ways, (exact, quick), strict=True):
                with way:
                    for value, result in zip(self.evaluate(values, dict(known)), results, strict=True):
                        self.builder.store(value, result)
        known.update(zip(shortcuts, map(self.builder.load, results), strict=True))
