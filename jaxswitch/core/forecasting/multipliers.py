"""The effect of an outside series on y while one regime lasts."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxswitch.core.numerics.linalg import sweep
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled


@compiled
def multipliers(
    coefficients: Array, jacobian: Array, own: Array, carried: Array, outside: Array
) -> tuple[Array, Array]:
    """(regime, entry, response): the effect at each lag, its running sums, and their limit; then their slopes.

    `coefficients` is (regime, regressor, response), and `jacobian` has a last axis of parameters. Regressors
    are (regressor, lag, response) `own` weights on past responses, and (regressor, lag) weights on the series.
    """
    eye = jnp.eye(carried.shape[1])

    def of_regime(coefficients: Array) -> Array:
        matrices, direct = (
            jnp.einsum("pe,plr->ler", coefficients, own) - carried[:, None] * eye,
            outside.T @ coefficients,
        )

        def step(past: Array, effect: Array) -> tuple[Array, Array]:
            effect = effect + jnp.einsum("ler,lr->e", matrices, past)
            return jnp.concatenate([effect[None], past])[:-1], effect

        effects = lax.scan(step, jnp.zeros_like(carried), direct)[1]
        lasting = eye - matrices.sum(0)
        limit = -sweep(lasting.T @ lasting, len(eye), unrolled=True) @ lasting.T @ direct.sum(0)
        return jnp.concatenate([effects, effects.cumsum(0), limit[None]])

    values, linear = jax.linearize(jax.vmap(of_regime), coefficients)
    return values, jax.vmap(linear, -1, -1)(jacobian)
