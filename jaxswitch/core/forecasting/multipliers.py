"""Dynamic multipliers: the effect of an exogenous variable on y while one regime lasts."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxswitch.core.numerics.linalg import sweep
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled


@compiled
def multipliers(
    coefficients: Array, jacobian: Array, lag_weights: Array, differencing: Array, exogenous: Array
) -> tuple[Array, Array]:
    """The dynamic, cumulative and long-run multipliers of each regime, with their derivatives.

    Args:
        coefficients: The (regime, regressor, response) coefficients.
        jacobian: Their derivatives, with the parameters on an extra last axis.
        lag_weights: The (regressor, lag, response) weights of each regressor on past responses.
        differencing: The (lag, response) weights of the past in a response that is a difference.
        exogenous: The (regressor, lag) weights of each regressor on the exogenous variable.

    Returns:
        The (regime, entry, response) multipliers, and their derivatives with the parameters on an extra last axis.
        The entries are the effect at each lag, then its cumulative sums, then their limit.
    """
    eye = jnp.eye(differencing.shape[1])

    def of_regime(coefficients: Array) -> Array:
        matrices = jnp.einsum("pe,plr->ler", coefficients, lag_weights) - differencing[:, None] * eye
        direct = exogenous.T @ coefficients

        def step(past: Array, effect: Array) -> tuple[Array, Array]:
            effect = effect + jnp.einsum("ler,lr->e", matrices, past)
            return jnp.concatenate([effect[None], past])[:-1], effect

        effects = lax.scan(step, jnp.zeros_like(differencing), direct)[1]
        lag_polynomial = eye - matrices.sum(0)
        long_run = -sweep(lag_polynomial.T @ lag_polynomial, len(eye), unrolled=True) @ lag_polynomial.T @ direct.sum(0)
        return jnp.concatenate([effects, effects.cumsum(0), long_run[None]])

    values, linear = jax.linearize(jax.vmap(of_regime), coefficients)
    return values, jax.vmap(linear, -1, -1)(jacobian)
