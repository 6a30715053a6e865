"""What was fixed, what was fitted and how it varied, and the priors."""

from collections.abc import Iterable, Iterator

from trialwise.parameters.blocks import Block
from trialwise.parameters.hierarchy import LKJ_SHAPE
from trialwise.report.wording import declared, in_words, meaning
from trialwise.results.fit import Fit

PRIORS_OF = {
    "centre": "The priors were",
    "contrast": "Contrasts had the priors",
    "contrast sd": "A term's several contrasts were Normal around zero, with an sd whose prior was",
    "effect": "Effects had the priors",
    "sd": "The offsets' sds had the priors",
}
CONTRASTS = (
    "Effects were coded as centred contrasts, on which any two levels lay one unit apart, or per sd of a numeric "
    "covariate. A difference between conditions was called clear if zero lay outside a 95% band that held all "
    "differences at once."
)


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """The names that share each text."""
    groups: dict[str, list[str]] = {}
    for name, text in pairs:
        groups.setdefault(text, []).append(name)
    return groups


def _some(names: list[str], fit: Fit) -> str:
    return "every free parameter" if len(names) == len(fit.design.parameters) > 1 else in_words(names)


def free_and_fixed(fit: Fit) -> Iterator[str]:
    parameters, free = declared(fit), fit.design.parameters
    meanings = _grouped((name, meaning(each)) for name, each in free.items())
    named = [", ".join(names) + f" ({words})" * bool(words) for words, names in meanings.items()]
    yield f"We estimated {in_words(named)}."
    held = {name: each for name, each in parameters.items() if name not in free}
    if values := _grouped((name, f"{each.fixed:g}") for name, each in held.items() if not each.follows):
        yield f"We fixed {', and '.join(f'{in_words(names)} at {value}' for value, names in values.items())}."
    if ties := [f"{name} equal to {each.follows}" for name, each in held.items() if each.follows]:
        yield f"We kept {in_words(ties)}."
    for walk in fit.model.walks(parameters):
        pull = f", and lost the share {walk.reversion} of its distance from there a trial" if walk.reversion else ""
        yield (
            f"From its value on a sequence's first trial, {walk.parameter} took a Gaussian random walk on its link "
            f"scale with steps of sd {walk.sd}{pull}."
        )


def hierarchy(fit: Fit) -> Iterator[str]:
    design = fit.design
    if design.per:
        units = (
            "All trials shared one set of parameters."
            if design.per == "all"
            else f"Each {design.per} was fitted apart."
        )
        yield from [units] * bool(fit.trials.session.any())
        return
    formulas = fit.model.formulas_for(fit.trials)
    terms = _grouped((name, formula.text.partition("~")[2].strip()) for name, formula in formulas.items())
    terms.pop("1", None)
    if terms or fit.model.walks(declared(fit)):
        links = _grouped((name, each.link.name.replace("none", "identity")) for name, each in design.parameters.items())
        yield f"The link was {'; '.join(f'{link} for {in_words(names)}' for link, names in links.items())}."
    if terms:
        written = "; ".join(f"~ {text} for {_some(names, fit)}" for text, names in terms.items())
        yield f"On that scale, the formula was {written}."
    for text, names in _grouped(design.added_terms.items()).items():
        yield (
            f"For {_some(names, fit)} we added {text}, so that each effect was tested against the variation at its own "
            "level (Barr et al. 2013)."
        )
    if any(block.kind == "group" for block in design.blocks.values()):
        yield "Each term after a bar gave its units offsets that were Normal around zero, with an sd of their own."
    if design.correlated:
        names = [block.parameter for block in design.correlated]
        yield f"A subject's offsets in {in_words(names)} were correlated, under an LKJ({LKJ_SHAPE:g}) prior."
    if design.shown:
        yield CONTRASTS


def priors(fit: Fit) -> Iterator[str]:
    if fit.method == "mle":
        return
    for kind, opening in PRIORS_OF.items():
        blocks = [block for block in fit.design.blocks.values() if block.kind == kind and block.prior]
        if groups := _grouped(_priors_by_parameter(blocks)):
            yield f"{opening} {'; '.join(f'{prior} for {in_words(names)}' for prior, names in groups.items())}."


def _priors_by_parameter(blocks: list[Block]) -> Iterator[tuple[str, str]]:
    """Under its parameter's name where all that parameter's blocks have the one prior, and else under their own."""
    by_parameter: dict[str, dict[str, str]] = {}
    for block in blocks:
        by_parameter.setdefault(block.parameter, {})[block.name] = str(block.prior)
    for parameter, own in by_parameter.items():
        first, *others = dict.fromkeys(own.values())
        yield from own.items() if others else [(parameter, first)]
