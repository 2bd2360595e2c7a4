"""The array layer: models as pytrees, for a program's own `jit`, `grad`, `vmap` and optax loops."""

from jaxswitch.estimation.settings import Estimate, Tier
from jaxswitch.estimation.traceable import fit
from jaxswitch.parts.blank import blank_model, independent, markov, threshold
from jaxswitch.parts.gaussian import Gaussian
from jaxswitch.parts.natural import natural
from jaxswitch.parts.regimes import Cuts, Latent
from jaxswitch.parts.regression import Regression
from jaxswitch.parts.sample import Sample, make_sample
from jaxswitch.parts.simulate import Feedback, simulate
from jaxswitch.parts.switching import Switching

__all__ = [
    "Cuts", "Estimate", "Feedback", "Gaussian", "Latent", "Regression", "Sample", "Switching", "Tier",
    "blank_model", "fit", "independent", "make_sample", "markov", "natural", "simulate", "threshold",
]  # fmt: skip
