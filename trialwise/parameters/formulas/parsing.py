"""Formulas such as `alpha ~ drug + (1|subject)`, parsed into terms.

formulae expands the terms, but it sees only stand-ins for their components: it prints an expression without its
parentheses, and reads some column names as its own words.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trialwise.errors import InputError, unknown

# A formula is stored in a saved fit, so it may call nothing but these.
NUMPY_FUNCTIONS = {"log": np.log, "log1p": np.log1p, "exp": np.exp, "sqrt": np.sqrt, "abs": np.abs}
ENCODINGS = ("Treatment", "Sum")
FUNCTIONS = ["C", *ENCODINGS, "I", "center", "scale", "poly", "bs", *NUMPY_FUNCTIONS]
EXAMPLE = "'alpha ~ drug + (1|subject)'"
OPENING = ("LEFT_PAREN", "LEFT_BRACE", "LEFT_BRACKET")
CLOSING = ("RIGHT_PAREN", "RIGHT_BRACE", "RIGHT_BRACKET")
OPERANDS = ("IDENTIFIER", "BQNAME", "NUMBER", "STRING", "PYTHON_LITERAL", *CLOSING)


@dataclass(frozen=True)
class Component:
    """A column, or a function of columns: what a term multiplies together."""

    text: str  # as a formula spells it
    name: str = field(compare=False)  # as a summary shows it
    code: str = field(compare=False)  # with its covariates called x0, x1, ...
    covariates: tuple[str, ...] = field(compare=False)

    @property
    def is_column(self) -> bool:
        return self.code == "x0"


type Term = tuple[Component, ...]  # empty for the intercept


@dataclass(frozen=True)
class GroupTerm:
    """An offset on a term for each level of the factors."""

    term: Term
    factors: tuple[str, ...]

    def __str__(self) -> str:
        return f"({'0 + ' * bool(self.term)}{spelled(self.term)}|{':'.join(map(quoted, self.factors))})"


@dataclass(frozen=True)
class Formula:
    text: str
    parameter: str
    common: tuple[Term, ...]  # those that all groups share, without the intercept
    groups: tuple[GroupTerm, ...]

    @property
    def components(self) -> list[Component]:
        terms = [*self.common, *(group.term for group in self.groups)]
        return list(dict.fromkeys(component for term in terms for component in term))

    @property
    def covariates(self) -> list[str]:
        return sorted({name for component in self.components for name in component.covariates})

    def adding(self, terms: str) -> "Formula":
        right = self.text.partition("~")[2].strip()
        return parse_formula(f"{self.parameter} ~ {terms}" + f" + {right}" * (right != "1"))


def quoted(name: str) -> str:
    plain = re.fullmatch(r"[^\W\d_][\w.]*", name) and name not in ("True", "False", "None")
    return name if plain else f"`{name}`"


def spelled(term: Term) -> str:
    return ":".join(component.text for component in term) or "1"


@functools.lru_cache(maxsize=256)
def parse_formula(text: str) -> Formula:
    parameter, tilde, right = (part.strip() for part in str(text).partition("~"))
    if not (parameter and tilde and right):
        raise InputError(f"formula {text!r} needs a parameter, ~ and terms, like {EXAMPLE}.")
    try:
        description, components = _described(right, text)
    except InputError:
        raise
    except Exception as error:  # formulae has no base class for its errors
        raise InputError(f"formula {text!r} cannot be read ({error}). Write it like {EXAMPLE}.") from None

    def term_of(described: Any) -> Term:
        return tuple(dict.fromkeys(components[part.name] for part in getattr(described, "components", ())))

    common = {frozenset(term): term for term in map(term_of, description.common_terms)}
    if description.response or frozenset() not in common:
        raise InputError(f"formula {text!r} needs one ~ and its intercept, which carries the prior. Drop 0 or -1.")
    groups = []
    for group in description.group_terms:
        factors = term_of(group.factor)
        if not all(factor.is_column for factor in factors):
            raise InputError(f"formula {text!r}: only column names may follow |.")
        groups.append(GroupTerm(term_of(group.expr), tuple(factor.name for factor in factors)))
    terms = tuple(term for term in common.values() if term)
    return Formula(f"{parameter} ~ {right}", parameter, terms, tuple(dict.fromkeys(groups)))


def _described(right: str, text: str) -> tuple[Any, dict[str, Component]]:
    """formulae's description of the terms, and the component that each of its variables stands for."""
    from formulae import model_description
    from formulae.scanner import Scanner

    tokens = Scanner(right).scan(add_intercept=False)[:-1]
    _refuse_misreadings(tokens, text)
    stand_ins: dict[Component, str] = {}
    words: list[str] = []
    for piece in _pieces(tokens):
        if piece[0].kind in ("IDENTIFIER", "BQNAME", "LEFT_BRACE"):
            words.append(stand_ins.setdefault(_component(piece, text), f"component{len(stand_ins)}"))
        elif piece[0].kind == "STAR_STAR" and words[-1:] != [")"]:
            raise InputError(f"formula {text!r}: outside a function, ** crosses terms. For a power write I(x**2).")
        else:
            words.append(piece[0].lexeme)
    return model_description(" ".join(words)), {word: component for component, word in stand_ins.items()}


def _refuse_misreadings(tokens: Sequence[Any], text: str) -> None:
    """What formulae would take, silently, for something else than was meant."""
    kinds = [token.kind for token in tokens]
    if sum(kind in OPENING for kind in kinds) != sum(kind in CLOSING for kind in kinds):
        raise ValueError("a bracket has no partner")
    for at, (kind, following) in enumerate(itertools.pairwise(kinds)):
        if (kind, following) == ("IDENTIFIER", "LEFT_PAREN"):
            if tokens[at].lexeme not in FUNCTIONS:
                raise unknown("function", tokens[at].lexeme, FUNCTIONS, f"formula {text!r}")
        elif kind in OPERANDS and following not in CLOSING and following in (*OPERANDS, *OPENING):
            raise InputError(
                f"formula {text!r} has nothing between {tokens[at].lexeme} and {tokens[at + 1].lexeme}. Join terms "
                "with +, and put a column's name in backticks if it has spaces or signs, as in `day of week`."
            )
        elif kind == "MINUS" and _is_sign(kinds, at):
            end = _operand_end(tokens, at + 1)
            if kinds[end : end + 1] == ["STAR_STAR"]:
                raise InputError(f"formula {text!r}: -x**2 can be read in two ways. Write -(x**2) or (-x)**2.")


def _is_sign(kinds: Sequence[str], at: int) -> bool:
    return at == 0 or kinds[at - 1] not in OPERANDS


def _operand_end(tokens: Sequence[Any], first: int) -> int:
    """Where the name, call or bracket that starts here ends."""
    is_call = tokens[first].kind == "IDENTIFIER" and [each.kind for each in tokens[first + 1 :][:1]] == ["LEFT_PAREN"]
    depth = 0
    for at in range(first + is_call, len(tokens)):
        depth += (tokens[at].kind in OPENING) - (tokens[at].kind in CLOSING)
        if depth <= 0:
            return at + 1
    return len(tokens)


def _pieces(tokens: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Each whole call, and every other token on its own."""
    first = 0
    while first < len(tokens):
        end = _operand_end(tokens, first) if tokens[first].kind in ("IDENTIFIER", "LEFT_BRACE") else first + 1
        yield tokens[first:end]
        first = end


def _component(tokens: Sequence[Any], text: str) -> Component:
    kinds = [token.kind for token in tokens]
    columns = {
        at: token.lexeme.strip("`")
        for at, (token, following) in enumerate(zip(tokens, [*kinds[1:], ""], strict=True))
        if token.kind == "BQNAME"
        or (
            token.kind == "IDENTIFIER"
            and following not in ("LEFT_PAREN", "EQUAL")
            and not (token.lexeme in ENCODINGS and kinds[at - 1] in ("COMMA", "EQUAL"))
        )
    }
    covariates = tuple(dict.fromkeys(columns.values()))

    def written(rename: Callable[[str], str]) -> str:
        words = []
        for at, token in enumerate(tokens):
            word = {"{": "I(", "}": ")", ",": ", "}.get(token.lexeme, token.lexeme)
            is_operator = token.kind not in (*OPERANDS, *OPENING, "COMMA", "EQUAL") and not _is_sign(kinds, at)
            words.append(rename(columns[at]) if at in columns else f" {word} " if is_operator else word)
        return "".join(words)

    if not covariates:
        raise InputError(f"formula {text!r}: {written(str)} names no column. Drop it.")
    # drug[zolpidem] reads better than C(drug, Treatment('vehicle'))[zolpidem].
    only_categorises = tokens[0].lexeme == "C" and 2 in columns and kinds[3] in ("COMMA", "RIGHT_PAREN")
    name = columns[2] if only_categorises else written(str)
    return Component(written(quoted), name, written(lambda column: f"x{covariates.index(column)}"), covariates)
