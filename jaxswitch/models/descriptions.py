"""A model in words."""

from jaxswitch.models.stated import EFFECTS, GARCH, StatedModel
from jaxswitch.registry import DEFAULT_FAMILY, MECHANISMS
from jaxswitch.report.text import listed

NAMES = {name: mechanism.title for name, mechanism in MECHANISMS.items()}
NAMES |= {
    "none": "no switching",
    "independent(z)": "independent(z)",
    "markov(z)": "Markov(z)",
    "break": "lasting break",
}


def of_response(model: StatedModel) -> list[str]:
    """The options for the errors or the counts that are not defaults."""
    words = []
    if model.has_garch and model.k > 1 and not model.variance_switches:
        words.append(f"common {GARCH[model.variance]}")
    elif model.has_garch:
        common = model.common_parameters if model.k > 1 else []
        words.append(GARCH[model.variance] + (f" with common {listed(common)}" if common else ""))
    if model.family != DEFAULT_FAMILY:
        words.append(model.family_name + (f" out of {model.trials}" if model.trials else ""))
    return words


def describe(model: StatedModel, with_formula: bool = False) -> str:
    """The kind of switching and every option that is not a default, as in "Markov, 2 regimes, Student-t"."""
    words = [model.title, NAMES[model.kind]] if with_formula else [NAMES[model.kind]]
    if model.mechanism is not None:
        words += model.mechanism.details
        if model.switching != "all":
            words.append(f"switching {listed(sorted(model.switching_terms)) or 'no coefficient'}")
        if model.variance == "switching":
            words.append("switching variance")
    if model.error_ar:
        words.append(f"AR({model.error_ar}) errors")
    words += of_response(model)
    if model.effects:
        words.append(f"{listed(EFFECTS[model.effects])} effects")
    if model.chain == "shared" and model.k > 1:
        words.append("one chain for all units")
    return ", ".join([*words, *(f"{name} = {value}" for name, value in (model.fixed or {}).items())])
