"""The array layer: models as pytrees, for a program's own `jit`, `grad`, `vmap` and optax loops."""

from jaxswitch.estimation.settings import Estimate, Tier
from jaxswitch.estimation.traceable import fit
from jaxswitch.parts.blank import blank_model, independent, markov, smooth, threshold
from jaxswitch.parts.cuts import Cuts
from jaxswitch.parts.duration import Duration
from jaxswitch.parts.endogenous import Endogenous
from jaxswitch.parts.gaussian import Gaussian
from jaxswitch.parts.latent import Latent
from jaxswitch.parts.natural import natural
from jaxswitch.parts.own import own_rule
from jaxswitch.parts.poisson import Poisson
from jaxswitch.parts.regression import Regression
from jaxswitch.parts.sample import Sample, make_sample
from jaxswitch.parts.simulate import Feedback, simulate
from jaxswitch.parts.student import StudentT
from jaxswitch.parts.switching import Switching
from jaxswitch.parts.transition import Transition

__all__ = [
    "Cuts", "Duration", "Endogenous", "Estimate", "Feedback", "Gaussian", "Latent", "Poisson", "Regression", "Sample",
    "StudentT", "Switching", "Tier", "Transition", "blank_model", "fit", "independent", "make_sample", "markov",
    "natural", "own_rule", "simulate", "smooth", "threshold",
]  # fmt: skip
