"""Links and priors, as plain data: they can be printed, saved, compiled, and handed to PyMC."""

import ast
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from trialwise.errors import InputError, unknown
from trialwise.parameters.curves import Curve

INF = math.inf
MASS_TOLERANCE = 0.01  # how far from 1 the integral of a PyMC density may come out


@dataclass(frozen=True)
class Link:
    """The map between a parameter's range and the whole line. `maths` is NumPy, or a symbolic stand-in for it."""

    lower: float = -INF
    upper: float = INF

    @property
    def name(self) -> str:
        return ("none", "log", "logit")[math.isfinite(self.lower) + math.isfinite(self.upper)]

    def __call__(self, value: Any, maths: Any = np) -> Any:
        if self.name == "none":
            return value
        above = maths.log(value - self.lower) if self.lower > -INF else 0.0
        return above - maths.log(self.upper - value) if self.upper < INF else above

    def inverse(self, x: Any, maths: Any = np) -> Any:
        if self.name == "logit":
            with np.errstate(over="ignore"):
                return self.lower + (self.upper - self.lower) * (
                    1 / (1 + maths.exp(-x)) if maths is np else maths.sigmoid(x)
                )
        if self.name == "log":
            return self.lower + maths.exp(x) if self.lower > -INF else self.upper - maths.exp(-x)
        return x

    def log_slope(self, x: Any, maths: Any = np) -> Any:
        """The log of the derivative of `inverse`."""
        if self.name == "logit":
            return math.log(self.upper - self.lower) + x - 2 * maths.logaddexp(0.0, x)
        return 0.0 * x if self.name == "none" else x if self.lower > -INF else -x


class Family(NamedTuple):
    arguments: tuple[str, ...]  # as PyMC names them
    support: Link
    log_density: Callable[..., Any]  # of (maths, value, *arguments), up to a constant


def _normal(_: Any, x: Any, mu: Any, sigma: Any) -> Any:
    return -0.5 * ((x - mu) / sigma) ** 2


def _student(m: Any, x: Any, nu: Any, mu: Any, sigma: Any) -> Any:
    return -(nu + 1) / 2 * m.log(1 + ((x - mu) / sigma) ** 2 / nu)


REAL, POSITIVE, UNIT = Link(), Link(0.0), Link(0.0, 1.0)
FAMILIES = {
    "Normal": Family(("mu", "sigma"), REAL, _normal),
    "LogNormal": Family(("mu", "sigma"), POSITIVE, lambda m, x, *a: _normal(m, m.log(x), *a) - m.log(x)),
    "LogitNormal": Family(("mu", "sigma"), UNIT, lambda m, x, *a: _normal(m, UNIT(x, m), *a) - m.log(x * (1 - x))),
    "HalfNormal": Family(("sigma",), POSITIVE, lambda m, x, sigma: _normal(m, x, 0.0, sigma)),
    "Uniform": Family(("lower", "upper"), REAL, lambda m, x, lower, upper: 0.0 * x),
    "Beta": Family(("alpha", "beta"), UNIT, lambda m, x, a, b: (a - 1) * m.log(x) + (b - 1) * m.log(1 - x)),
    "Gamma": Family(("alpha", "beta"), POSITIVE, lambda m, x, a, b: (a - 1) * m.log(x) - b * x),
    "InverseGamma": Family(("alpha", "beta"), POSITIVE, lambda m, x, a, b: -(a + 1) * m.log(x) - b / x),
    "Exponential": Family(("lam",), POSITIVE, lambda m, x, lam: -lam * x),
    "Weibull": Family(("alpha", "beta"), POSITIVE, lambda m, x, a, b: (a - 1) * m.log(x) - (x / b) ** a),
    "StudentT": Family(("nu", "mu", "sigma"), REAL, _student),
    "HalfStudentT": Family(("nu", "sigma"), POSITIVE, lambda m, x, nu, sigma: _student(m, x, nu, 0.0, sigma)),
    "Cauchy": Family(("alpha", "beta"), REAL, lambda m, x, a, b: _student(m, x, 1.0, a, b)),
    "HalfCauchy": Family(("beta",), POSITIVE, lambda m, x, b: _student(m, x, 1.0, 0.0, b)),
    "Laplace": Family(("mu", "b"), REAL, lambda m, x, mu, b: -abs(x - mu) / b),
    "Logistic": Family(("mu", "s"), REAL, lambda m, x, mu, s: UNIT.log_slope((x - mu) / s, m)),
}


@dataclass(frozen=True)
class Prior:
    """A distribution of a parameter's natural value, cut to the range of `link`."""

    family: str
    arguments: tuple[float, ...]
    link: Link
    curve: Curve | None = field(default=None, kw_only=True, repr=False)  # only a `TabulatedPrior` has one

    @classmethod
    def of(cls, family: str, *arguments: float) -> "Prior":
        if family not in FAMILIES:
            raise unknown("prior", family, FAMILIES)
        names, support, _ = FAMILIES[family]
        locations = {"mu", "lower", "upper"} | ({"alpha"} if family == "Cauchy" else set())
        values = tuple(float(each) for each in arguments)
        if len(values) != len(names) or not all(
            math.isfinite(value) and (value > 0 or name in locations) for name, value in zip(names, values, strict=True)
        ):
            raise InputError(f"the prior {family} takes ({', '.join(names)}), finite and with scales above 0.")
        return cls(family, values, support).within(Link(*values) if family == "Uniform" else REAL)

    def within(self, limits: Link) -> "Prior":
        link = Link(max(self.link.lower, limits.lower), min(self.link.upper, limits.upper))
        if not link.lower < link.upper:
            raise InputError(f"the prior {self} has no mass between {limits.lower:g} and {limits.upper:g}.")
        return replace(self, link=link)

    @property
    def truncated(self) -> bool:
        return self.link != (Link(*self.arguments) if self.family == "Uniform" else FAMILIES[self.family].support)

    def __str__(self) -> str:
        cut = f" within [{self.link.lower:g}, {self.link.upper:g}]" if self.truncated else ""
        return self.text + cut

    @property
    def text(self) -> str:
        return f"{self.family}({', '.join(f'{each:.4g}' for each in self.arguments)})"

    def saved_form(self) -> dict[str, Any]:
        """What `saved` records beside the family and the range."""
        return {"arguments": list(self.arguments)}

    def log_density(self, x: Any, maths: Any = np, arguments: Any = None) -> Any:
        """On the link scale, up to a constant."""
        arguments = self.arguments if arguments is None else arguments
        if self.family in ("LogNormal", "LogitNormal") and not self.truncated:
            return _normal(maths, x, *arguments)
        value = self.link.inverse(x, maths)
        return FAMILIES[self.family].log_density(maths, value, *arguments) + self.link.log_slope(x, maths)

    def quantile(self, probability: Any) -> Any:
        """On the link scale."""
        x, cumulative, _ = _tabulate(self)
        return np.interp(probability, cumulative, x)

    @property
    def log_mass(self) -> float:
        """The constant that `log_density` leaves out."""
        return _tabulate(self)[2]

    @property
    def centre(self) -> float:
        """The median on the link scale."""
        return float(self.quantile(0.5))

    @property
    def scale(self) -> float:
        """The sd on the link scale; for tails so heavy that it says nothing, half the central 68%."""
        return _scale(self)

    def to_pymc(self, name: str) -> Any:
        import pymc as pm

        family = getattr(pm, self.family)
        arguments = dict(zip(FAMILIES[self.family].arguments, self.arguments, strict=True))
        if not self.truncated:
            return family(name, **arguments)
        lower, upper = (each if math.isfinite(each) else None for each in (self.link.lower, self.link.upper))
        return pm.Truncated(name, family.dist(**arguments), lower=lower, upper=upper)


@dataclass(frozen=True)
class TabulatedPrior(Prior):
    """A distribution outside `FAMILIES`, as a table of the log density that PyMC gave. `family` describes it."""

    curve: Curve = field(kw_only=True, repr=False)  # on the scale of `link`
    support: Link

    @classmethod
    def through(cls, log_density: Callable[[np.ndarray], np.ndarray], text: str, link: Link, support: Link) -> "Prior":
        """From the log density of the natural value."""

        def on_link_scale(x: np.ndarray) -> np.ndarray:
            return np.where((low <= x) & (x <= high), log_density(link.inverse(x)) + link.log_slope(x), -INF)

        low, high = _resolved_range(link)
        x, values = _around_mode(on_link_scale)
        if values.max() == -INF:
            raise InputError(f"the prior {text} has no mass between {link.lower:g} and {link.upper:g}.")
        with np.errstate(all="ignore"):
            curve = Curve.through(on_link_scale, x[values.argmax()], low + 1e-9, high - 1e-9 * abs(high))
        return cls(text, (), link, support, curve=curve)

    def within(self, limits: Link) -> Prior:
        link = super().within(limits).link
        return self if link == self.link else _cut(self, link)

    @property
    def truncated(self) -> bool:
        return self.link != self.support

    @property
    def text(self) -> str:
        return self.family

    def log_density(self, x: Any, maths: Any = np, arguments: Any = None) -> Any:
        return self.curve(x, maths)

    def natural_log_density(self, value: Any, maths: Any = np) -> Any:
        """Of a value inside the range. It integrates to 1 over `support`."""
        x = self.link(value, maths)
        return self.curve(x, maths) - self.link.log_slope(x, maths)

    def to_pymc(self, name: str) -> Any:
        import pymc as pm
        import pytensor.tensor as pt
        from pymc.distributions.transforms import Interval

        def log_density(value: Any) -> Any:
            inside = (value > self.link.lower) & (value < self.link.upper)
            return pt.switch(inside, self.natural_log_density(value, pt) - self.truncated * self.log_mass, -INF)

        def draw(rng: np.random.Generator, size: Any) -> Any:
            return self.link.inverse(self.quantile(rng.random(size)))

        def median(variable: Any, size: Any) -> Any:
            return pt.full_like(variable, self.link.inverse(self.centre))

        bounds = [each if math.isfinite(each) else None for each in (self.link.lower, self.link.upper)]
        transform = None if self.link == REAL else Interval(*bounds)
        return pm.CustomDist(name, logp=log_density, random=draw, support_point=median, default_transform=transform)

    def saved_form(self) -> dict[str, Any]:
        curve = {"edges": list(self.curve.edges), "coefficients": list(self.curve.coefficients)}
        return {"curve": curve, "support": _as_text(self.support)}


@functools.lru_cache(maxsize=64)
def _cut(prior: TabulatedPrior, link: Link) -> Prior:
    return TabulatedPrior.through(prior.natural_log_density, prior.family, link, prior.support)


def _resolved_range(link: Link) -> tuple[float, float]:
    """The part of the link scale in which rounding leaves a natural value well apart from its bounds."""
    if link == REAL:
        return -1e12, 1e12
    if link.lower == -INF:  # the link is then the mirror image of a logarithm
        low, high = _resolved_range(Link(-link.upper))
        return -high, -low
    low = link(link.lower + max(1e-7 * abs(link.lower), 1e-30))
    high = link(link.upper - 1e-7 * max(abs(link.upper), link.upper - link.lower)) if link.upper < INF else 70.0
    return float(low), float(high)


def _around_mode(log_density: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A grid that is densest at the mode, however narrow that is, and the log density there."""
    offsets = 1e-7 * np.sinh(np.linspace(-37, 37, 12_001))
    mode = 0.0
    with np.errstate(all="ignore"):
        for _ in range(5):
            x = mode + offsets
            values = np.nan_to_num(log_density(x), nan=-INF, posinf=-INF, neginf=-INF)
            mode, previous = x[values.argmax()], mode
            if abs(mode - previous) < 1e-6:
                break
    return x, values


@functools.lru_cache(maxsize=512)
def _tabulate(prior: Prior) -> tuple[np.ndarray, np.ndarray, float]:
    """A grid, the distribution function on it, and `log_mass`."""
    x, log_density = _around_mode(prior.log_density)
    density = np.exp(log_density - log_density.max())
    cumulative = np.concatenate([[0.0], np.cumsum(np.diff(x) * (density[1:] + density[:-1]))])
    return x, cumulative / cumulative[-1], float(np.log(cumulative[-1] / 2) + log_density.max())


@functools.lru_cache(maxsize=512)
def _scale(prior: Prior) -> float:
    x, cumulative, _ = _tabulate(prior)
    middle, mass = (x[1:] + x[:-1]) / 2, np.diff(cumulative)
    sd = math.sqrt(np.average((middle - np.average(middle, weights=mass)) ** 2, weights=mass))
    robust = float(prior.quantile(0.8413) - prior.quantile(0.1587)) / 2
    return float(f"{sd if sd < 3 * robust else robust:.4g}")


def as_prior(given: Any, name: str) -> Prior:
    """From a PyMC distribution, text such as "Beta(2, 2)", or a saved prior."""
    if isinstance(given, Prior):
        return given
    if isinstance(given, dict):
        link = Link(*map(float, given["range"]))
        if "curve" not in given:
            return Prior.of(given["family"], *given["arguments"]).within(link)
        curve = Curve(*(tuple(map(float, given["curve"][part])) for part in ("edges", "coefficients")))
        return TabulatedPrior(given["family"], (), link, Link(*map(float, given["support"])), curve=curve)
    if isinstance(given, str):
        family, _, rest = given.partition("(")
        try:
            return Prior.of(family.strip(), *ast.literal_eval(f"[{rest.strip().removesuffix(')')}]"))
        except (SyntaxError, TypeError, ValueError) as error:
            reason = error if isinstance(error, InputError) else "write it like Normal(0, 1)."
            raise InputError(f"prior of {name}, {given!r}: {reason}") from None
    return _from_pymc(given, name)


def saved(prior: Prior) -> dict[str, Any]:
    return {"family": prior.family, **prior.saved_form(), "range": _as_text(prior.link)}


def _as_text(link: Link) -> list[str]:
    """JSON has no infinity."""
    return [repr(float(link.lower)), repr(float(link.upper))]


def _is_family(op: Any, distribution: type) -> bool:
    # PyMC builds some distributions, such as LogitNormal, from others; those have only their name to show.
    return isinstance(op, getattr(distribution, "rv_type", None) or ()) or type(op).__name__ == distribution.__name__


def _from_pymc(variable: Any, name: str) -> Prior:
    from pymc.pytensorf import rvs_in_graph

    if getattr(variable, "owner", None) is None or not rvs_in_graph([variable]):
        raise InputError(f"the prior of {name} must be a PyMC distribution, such as pm.Beta.dist(2, 2), or text.")
    if variable.ndim or not variable.dtype.startswith("float"):
        raise InputError(f"the prior of {name} must be a continuous distribution of one number.")
    if prior := _of_known_family(variable):
        return prior
    try:
        return _tabulated(variable)
    except (InputError, NotImplementedError) as error:
        raise InputError(
            f"the prior of {name} must be one proper density with numbers for arguments, but {error} "
            "For any other, build a PyMC model with model.observe."
        ) from None


def _tabulated(variable: Any) -> Prior:
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt
    from pymc.distributions.transforms import _default_transform
    from pymc.printing import str_for_dist
    from pymc.pytensorf import rvs_in_graph

    value = pt.dscalar()
    log_density = pm.logp(variable, value, warn_rvs=False)
    if rvs_in_graph([log_density]):
        raise InputError("its arguments are random.")
    values = pt.dvector()
    function = pytensor.function([values], pytensor.graph.vectorize_graph(log_density, {value: values}), "FAST_COMPILE")
    support = REAL
    # PyMC knows a distribution's range only as the transform that it samples it through.
    transform = _default_transform(variable.owner.op, variable)
    if transform and transform.name == "circular":
        support = Link(-math.pi, math.pi)
    elif transform:
        with np.errstate(all="ignore"):
            ends = transform.backward(pt.constant([-1e4, 1e4], dtype="float64"), *variable.owner.inputs)
            support = Link(*sorted(_evaluated(ends).tolist()))
    text = str_for_dist(variable).rpartition(" ~ ")[2] if hasattr(variable.owner.op, "ndim_supp") else ""
    prior = TabulatedPrior.through(function, text or "a transformed distribution", support, support)
    if not abs(prior.log_mass) < MASS_TOLERANCE:
        raise InputError("its density does not integrate to 1.")
    return prior


def _evaluated(tensor: Any) -> np.ndarray:
    return tensor.eval(mode="FAST_COMPILE")


def _of_known_family(variable: Any) -> Prior | None:
    import pymc as pm
    from pymc.distributions.truncated import TruncatedRV
    from pymc.pytensorf import rvs_in_graph

    node = variable.owner
    op = pm.Normal.rv_op if isinstance(node.op, pm.TruncatedNormal.rv_type) else getattr(node.op, "base_rv_op", node.op)
    family = next((each for each in FAMILIES if _is_family(op, getattr(pm, each))), None)
    if family is None:
        return None
    # A truncated distribution also lists a size and generators, at places that differ by family.
    scalars = [each for each in node.inputs if getattr(each.type, "ndim", None) == 0]
    inputs = scalars if isinstance(node.op, TruncatedRV) else node.op.dist_params(node)
    if rvs_in_graph(inputs):
        return None
    values = [float(_evaluated(each)) for each in inputs]
    limits = REAL
    if op is not node.op:
        *values, lower, upper = values
        limits = Link(lower, upper)
    # PyTensor gives the half-normal a location, and these two a scale where PyMC's users give a rate.
    if family == "HalfNormal":
        values = values[-1:]
    if family in ("Gamma", "Exponential"):
        values[-1] = 1 / values[-1]
    return Prior.of(family, *values).within(limits)
