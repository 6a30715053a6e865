"""The methods' paragraphs put together, with their references and the call that repeats the fit."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from trialwise.errors import InputError, counted
from trialwise.models import catalogue
from trialwise.models.agent import Agent
from trialwise.models.protocols import LacksCode
from trialwise.models.registry import MODELS, built_in
from trialwise.models.responses import RESPONSES
from trialwise.models.responses.signal import Signal
from trialwise.report.methods import agent, parameters, sampling
from trialwise.report.wording import in_words
from trialwise.results.fit import Fit

REFERENCES = {
    "Barr et al. 2013": "Barr, Levy, Scheepers & Tily (2013), Journal of Memory and Language 68:255",
    "Brown & Heathcote 2008": "Brown & Heathcote (2008), Cognitive Psychology 57:153",
    "Hoffman & Gelman 2014": "Hoffman & Gelman (2014), Journal of Machine Learning Research 15:1593",
    "Konaka & Honda 2023": "Konaka & Honda (2023), Nature Computational Science, doi:10.1038/s43588-023-00439-w",
    "Ratcliff 1978": "Ratcliff (1978), Psychological Review 85:59",
    "Rigoux et al. 2014": "Rigoux, Stephan, Friston & Daunizeau (2014), NeuroImage 84:971",
    "Stephan et al. 2009": "Stephan, Penny, Daunizeau, Moran & Friston (2009), NeuroImage 46:1004",
    "Vehtari et al. 2017": "Vehtari, Gelman & Gabry (2017), Statistics and Computing 27:1413",
    "Vehtari et al. 2021": "Vehtari, Gelman, Simpson, Carpenter & Bürkner (2021), Bayesian Analysis 16:667",
}


class Methods(NamedTuple):
    opening: str
    equations: str
    paragraphs: list[str]

    @classmethod
    def of(cls, fit: Fit, name: str | None = None) -> "Methods":
        """`name` is what a report calls the fit."""
        paragraphs: list[Iterable[str]] = [_model(fit)]
        if not isinstance(fit.model, LacksCode):
            paragraphs += [[*parameters.free_and_fixed(fit), *parameters.hierarchy(fit)], parameters.priors(fit)]
        paragraphs.append([*sampling.sampler(fit), *sampling.judgement(fit)])
        texts = [" ".join(filter(None, sentences)) for sentences in paragraphs]
        equations = inspect.cleandoc(fit.model.equations)
        return cls(_opening(fit, name or fit.model.name), equations, list(filter(None, texts)))


def methods_text(fit: Fit) -> str:
    """The methods of a fit, as the report gives them, to go into a paper.

    Parameters
    ----------
    fit : Fit

    Returns
    -------
    str
        Paragraphs on the data, the model with its equations and choice rule, the parameters with their formulas and
        priors, and the sampler; then the references.

    Examples
    --------
    >>> print(tw.methods_text(fit))  # doctest: +SKIP
    """
    if not isinstance(fit, Fit):
        raise InputError(f"methods_text takes one fit, not a {type(fit).__name__}. Open a folder with tw.load_fit.")
    methods = Methods.of(fit)
    cited = "\n".join(references(methods.paragraphs))
    return "\n\n".join(filter(None, [methods.opening, methods.equations, *methods.paragraphs, cited]))


def references(paragraphs: Iterable[str]) -> list[str]:
    text = " ".join(paragraphs)
    return [f"{reference}." for key, reference in REFERENCES.items() if key in text]


def _opening(fit: Fit, name: str) -> str:
    model, trials = fit.model, fit.trials
    scored = fit.tree["observed_data"].sizes["row"]
    sessions = int(trials.session.max()) + 1
    data = f"{counted(len(trials), 'trial')} of {counted(len(trials.subjects), 'subject')}"
    data += f" in {sessions:,} sessions" * (sessions > len(trials.subjects))
    data += f", of which {scored:,} were scored," * (scored < len(trials))
    title = model.name + f", here called {name}" * (name != model.name)
    source = f" Its source is {model.source.removesuffix('.')}." if model.source else ""
    return f"We analysed {data} with the model {title}.{source}"


def _model(fit: Fit) -> Iterator[str]:
    model = fit.model
    yield model.conventions
    yield catalogue.reward_note(model)
    # A signal's own sentence says what its options do.
    if options := {
        name: each for name, each in catalogue.notable_options(model).items() if name not in Signal.defaults
    }:
        yield f"We set {in_words(f'{name} to {_plainly(value)}' for name, value in options.items())}."
    if isinstance(model, Agent):
        yield from agent.choice_rule(model, fit.trials)
        yield from agent.course_of_trials(model, fit.trials)
    elif responses := catalogue.response_names(model):
        yield f"The response model was {responses[0]}."
    elif len(fit.trials.sequences()) > 1 and not isinstance(model, LacksCode):
        yield f"The state started afresh in each of {len(model.sequences(fit.trials)):,} sequences."


def _plainly(value: object) -> str:
    if isinstance(value, list | tuple) and value:
        return ", ".join(map(str, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def call(fit: Fit) -> str:
    """The Python that fits a built-in model to the same trials again; or nothing, where text cannot say it."""
    model = fit.model
    is_built_in = model.name in MODELS and type(model) is built_in(model.name)
    if not is_built_in or fit.method == "pymc" or not {*catalogue.response_names(model)[:1]} <= {*RESPONSES}:
        return ""
    usual = built_in(model.name)().settings()
    given: dict[str, Any] = {
        name: value for name, value in model.settings().items() if _as_listed(value) != _as_listed(usual.get(name))
    }
    given |= {"method": fit.method, "seed": fit.info["seed"], **fit.info.get("method_options", {})}
    given |= {"per": fit.info["per"]} if fit.method == "mle" else {}
    return f"tw.fit({model.name!r}, trials, {', '.join(f'{name}={value!r}' for name, value in given.items())})"


def _as_listed(value: Any) -> Any:
    """A saved fit has lists where the model had tuples."""
    return list(value) if isinstance(value, tuple) else value
