"""A model's parameters as a table of text."""

from collections.abc import Mapping, Sequence

from trialwise.parameters.declarations import Parameter

HEADER = "parameter", "link", "prior", "formula or meaning"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def parameter_lines(parameters: Mapping[str, Parameter], formulas: Mapping[str, str]) -> list[str]:
    rows = [HEADER]
    for name, each in parameters.items():
        if each.fixed is not None or each.follows:
            rows.append((name, "", f"= {each.follows or format(each.fixed, 'g')}", each.meaning))
        else:
            rows.append((name, each.link.name, str(each.prior), formulas.get(name, each.meaning)))
    return [f"  {line}" for line in aligned(rows)]


def added_lines(added_terms: Mapping[str, str]) -> list[str]:
    """One sentence for each set of parameters that were given the same terms."""
    alike: dict[str, list[str]] = {}
    for name, terms in added_terms.items():
        alike.setdefault(terms, []).append(name)
    return [f"The design added {terms} to {', '.join(names)}." for terms, names in alike.items()]
