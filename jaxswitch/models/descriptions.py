"""A model in words."""

from jaxswitch.models.mechanisms import Custom, LatentMechanism, Markov, Mechanism, Smooth
from jaxswitch.models.stated import StatedModel
from jaxswitch.report.text import listed

NAMES = {
    "none": "no switching",
    "independent": "independent",
    "markov": "Markov",
    "threshold": "threshold",
    "independent(z)": "independent(z)",
    "markov(z)": "Markov(z)",
    "smooth": "smooth transition",
    "break": "lasting break",
    "custom": "own rule",
}


def _mechanism_in_words(mechanism: Mechanism) -> list[str]:
    details = [f"{mechanism.k} regimes"]
    if isinstance(mechanism, Smooth | Custom):
        details.insert(0, mechanism.transition if isinstance(mechanism, Smooth) else type(mechanism.rule).__name__)
    if mechanism.z is not None:
        details.append(f"z = {', '.join(term.name for term in mechanism.covariates)}")
        details += [mechanism.link] if isinstance(mechanism, LatentMechanism) else []
    if mechanism.known is not None:
        details.append(f"at {', '.join(v if isinstance(v, str) else f'{v:g}' for v in mechanism.known)}")
    if isinstance(mechanism, Markov):
        details += [f"duration dependence up to {mechanism.duration}"] * (mechanism.duration is not None)
        details += [f"initial law {mechanism.initial}"] * (mechanism.given_initial != "stationary")
    return details + ["endogenous"] * (isinstance(mechanism, LatentMechanism) and mechanism.endogenous)


def describe(model: StatedModel, with_formula: bool = False) -> str:
    details = []
    if model.mechanism is not None:
        details = _mechanism_in_words(model.mechanism)
        if model.switching != "all":
            details.append(f"switching {listed(sorted(model.switching_terms)) or 'no coefficient'}")
        details += ["switching variance"] * (model.variance == "switching")
    details += [f"AR({model.error_ar}) errors"] * (model.error_ar > 0)
    details += [model.family_name] * (model.family_name != "Gaussian")
    details += [f"{name} = {value}" for name, value in (model.fixed or {}).items()]
    return ", ".join([*[model.title] * with_formula, NAMES[model.kind], *details])
