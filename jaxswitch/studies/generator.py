"""Draw samples from one design. Each depends only on the seed, the design and its replication number."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxswitch.core.inference.draws import key_of
from jaxswitch.core.models.feedback import Computed, Feedback
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.simulate import Stepper, fused, random_inputs, walk
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.batching import Schedule
from jaxswitch.core.runtime.plan import Workload, cpu_block_size
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.core.runtime.resident import Resident, resident
from jaxswitch.data.design import Design
from jaxswitch.data.recursion import recursion_of
from jaxswitch.data.table import ArraysTable
from jaxswitch.data.terms import Category, Expression, Variable, evaluate_with
from jaxswitch.errors import InputError
from jaxswitch.estimation.assembly import specification_of
from jaxswitch.studies.designs import DGP, error_distribution, series_distribution
from jaxswitch.studies.identity import digest
from jaxswitch.studies.truth import truth_of

BURN_IN = 200


class Recipe(NamedTuple):
    """All that is needed to draw a design's samples.

    Its strings and counts are static, so designs that differ only in numbers share one compiled program.
    """

    truth: Switching
    feedback: Feedback
    series: dict[str, tuple[str, Array]]  # each exogenous variable's distribution and its arguments
    errors: tuple[str, Array]
    columns: tuple[Expression | None, ...]  # x, z and the feedback's operands; None where made of the response's lags
    responses: tuple[str, ...]
    scales: Array
    length: int
    lead: int  # the rows drawn before the sample, for lags and burn-in


def _series(distribution: str, arguments: Array, key: Array, rows: int) -> Array:
    """Draw one exogenous variable, (rows,). An autoregression is stationary, with variance 1."""
    if distribution == "fixed":
        return jnp.pad(arguments, (rows - len(arguments), 0), mode="wrap")
    if distribution in ("uniform", "bernoulli"):
        uniform = jax.random.uniform(key, (rows,))
        if distribution == "bernoulli":
            return 1.0 * (uniform < arguments[0])
        return arguments[0] + uniform * jnp.diff(arguments)
    normal = jax.random.normal(key, (rows + 1,))
    if distribution == "normal":
        return arguments[0] + arguments[1] * normal[1:]
    shocks = jnp.sqrt(1 - arguments[0] ** 2) * normal[1:]
    return lax.scan(lambda last, shock: (arguments[0] * last + shock,) * 2, normal[0], shocks)[1]


def _shocks(distribution: str, arguments: Array, key: Array, shape: tuple[int, ...]) -> Array | None:
    """Draw errors of mean 0 and variance 1, or return None if the model's family is to draw them."""
    if distribution == "t":
        return jax.random.t(key, arguments[0], shape) * jnp.sqrt(1 - 2 / arguments[0])
    if distribution == "chi2":
        return (jax.random.chisquare(key, arguments[0], shape) - arguments[0]) / jnp.sqrt(2 * arguments[0])
    if distribution != "garch":
        return jax.random.normal(key, shape) if distribution == "gaussian" else None

    def step(variance: Array, normal: Array) -> tuple[Array, Array]:
        shock = jnp.sqrt(variance) * normal
        return 1 + arguments[0] * (shock**2 - 1) + arguments[1] * (variance - 1), shock

    return lax.scan(step, jnp.ones(shape[1:]), jax.random.normal(key, shape))[1]


@resident
def _draw(recipe: Recipe, stream: Array, numbers: Array) -> dict[str, Array]:
    """Draw the replications with these `numbers`, as (sample, time) arrays by name, among them "regime"."""
    rows, truth = recipe.lead + recipe.length, recipe.truth
    shape = (rows, *truth.mean.responses)

    def random_numbers(number: Array) -> tuple[dict[str, Array], tuple[Array, Array]]:
        regime_key, shock_key, *keys = jax.random.split(
            jax.random.fold_in(key_of(stream), number), 2 + len(recipe.series)
        )
        exogenous = {
            name: _series(*distribution, key, rows) for (name, distribution), key in zip(recipe.series.items(), keys)
        }
        return exogenous, random_inputs(truth, regime_key, rows, _shocks(*recipe.errors, shock_key, shape))

    exogenous, drawn = jax.vmap(random_numbers, out_axes=-1)(numbers)
    variables = exogenous | {"time": np.arange(1.0 - recipe.lead, recipe.length + 1)[:, None]}
    zero = lax.optimization_barrier(jnp.zeros((rows, len(numbers))))  # or XLA would fold large constant columns
    columns = [zero + (0 if column is None else evaluate_with(jnp, column, variables)) for column in recipe.columns]
    columns = jnp.stack([zero, *columns], axis=1)[:, 1:]  # the spare first column allows a model with none
    feedback = recipe.feedback
    x, z, operands = jnp.split(columns, np.cumsum([len(feedback.x), len(feedback.z)]), axis=1)
    template = Sample(jnp.zeros((*shape, 1)), x, z, jnp.ones((rows, 1)))
    stepper = Stepper(index_batch(truth, None), feedback._replace(past=feedback.past[..., None], operands=operands))
    regimes, series = fused(truth, lambda *given: walk(stepper, *given)[1:], template, *drawn)
    series = series.reshape(rows, -1, len(numbers)) / recipe.scales[:, None]
    sample = {"regime": regimes} | exogenous | dict(zip(recipe.responses, series.swapaxes(0, 1)))
    return {name: values[recipe.lead :].T for name, values in sample.items()}


class Generator:
    """Draws blocks of samples from one design.

    `extra_variables` are those that the statistics read. The design must supply them, even if its model does not.
    """

    def __init__(self, design: DGP, seed: int, extra_variables: frozenset[str] = frozenset()) -> None:
        model = design.model
        if any(isinstance(term.expression, Category) for term in (*model.terms.regressors, *model.covariates)):
            raise InputError('A design cannot draw a category: use a series such as "bernoulli(0.5)".')
        names = sorted({name for name, _ in model.reads} - {"time"})
        longest = max(lag for _, lag in model.reads)
        # Any data will do to learn which columns the formula makes.
        example = dict(zip(names, 1 + np.random.default_rng(0).random((len(names), 1, 2 * longest + 50))))
        columns = Design(model.columns, model.covariates, ArraysTable(example), False)
        spec, recursion = specification_of(model, columns), recursion_of(columns, columns.arrays())
        responses = tuple(series.name for series in recursion.series if isinstance(series, Variable))
        if len(responses) < len(recursion.series):
            raise InputError("A design's response must be a variable or its difference, such as y or diff(y).")
        truth, self.true_values = truth_of(model, columns, spec, design.params)
        computed, errors = Computed.of(*recursion.computed), error_distribution(design.errors)  # ty: ignore
        feedback = Feedback(0 * recursion.past[..., 0], recursion.y, recursion.x, recursion.z, computed)
        model.require("draw(key, location)", "A design")
        if errors[0] != "model" and not truth.resamples:
            raise InputError(f'This model has no shocks for errors="{design.errors}" to replace.')

        exogenous = sorted({*names, *design.series} - {"time", *responses})
        if missing := sorted(extra_variables - {*exogenous, *responses, "time"}):
            raise InputError(
                f'A statistic reads {missing[0]}, which a design lacks: add series={{"{missing[0]}": "normal"}}.'
            )
        distributions = {name: series_distribution(name, design.series.get(name, "normal")) for name in exogenous}
        for name, (distribution, values) in distributions.items():
            if distribution == "fixed" and len(values) != design.length:
                raise InputError(f"The fixed series {name} must have the design's length, {design.length}.")
        expressions = [column.expression for column in (*columns.regressors, *columns.covariates)]
        needs_burn_in = len(feedback.past) or model.error_ar or truth.is_stateful or errors[0] == "garch"
        self.recipe = Recipe(
            truth,
            feedback,
            {name: (distribution, np.asarray(values)) for name, (distribution, values) in distributions.items()},
            (errors[0], np.asarray(errors[1])),
            (
                *(None if rebuilt else column for column, rebuilt in zip(expressions, feedback.rebuilt)),
                *recursion.operands,
            ),
            responses,
            recursion.scales,
            int(design.length),  # ty: ignore[invalid-argument-type]
            longest + BURN_IN if needs_burn_in else longest,
        )
        self.stream = np.array([seed, *np.frombuffer(bytes.fromhex(digest(design)), "<u4")], np.uint32)

    def schedule(self, chunk_size: int) -> Schedule:
        """Where chunks of this many replications run, and how many of them are drawn at once."""
        rows = self.recipe.lead + self.recipe.length
        return Schedule.of(Workload(chunk_size, rows), 3, cpu_block_size(rows, 2, 1024))

    @property
    def shape(self) -> tuple[tuple[str, ...], int]:
        """The names of a sample's columns, and its length."""
        return ("regime", *self.recipe.series, *self.recipe.responses), self.recipe.length

    def block(self, first: int, size: int | None = None) -> dict[str, Resident]:
        """Draw `size` replications from number `first` on, as (sample, time) arrays by name."""
        size = size or self.schedule(1).size
        return _draw(self.recipe, self.stream, np.arange(first, first + size, dtype=np.uint32))
