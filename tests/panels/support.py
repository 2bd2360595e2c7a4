import numpy as np
import pandas as pd


def panel(units=40, periods=12, seed=0, gap=1.0, missing=0.15):
    """An unbalanced threshold panel with both effects, in shuffled rows."""
    rng = np.random.default_rng(seed)
    firm, year = np.indices((units, periods)).reshape(2, -1)
    effect = rng.normal(size=units)[firm] + rng.normal(size=periods)[year]
    x, w, z = rng.normal(size=(3, len(firm))) + 0.5 * effect + 1
    y = effect + w + x * (1 + gap * (z > 1)) + rng.normal(size=len(firm))
    frame = pd.DataFrame({"firm": [f"f{i:03}" for i in firm], "year": 2000 + year, "y": y, "x": x, "w": w, "z": z})
    return frame.sample(frac=1 - missing, random_state=seed).reset_index(drop=True)


def chains(units=30, periods=25, seed=0, shared=False):
    """Units of different lengths whose mean follows a Markov chain."""
    rng = np.random.default_rng(seed)
    regimes = np.cumsum(rng.random((1 if shared else units, periods)) < 0.15, axis=1) % 2
    regimes = (regimes + (rng.random((len(regimes), 1)) < 0.5)) % 2 + np.zeros((units, 1), int)
    firm, year = np.indices((units, periods)).reshape(2, -1)
    x, z = rng.normal(size=(2, len(firm)))
    y = (0.6 if shared else 3) * regimes.ravel() + 0.5 * x + rng.normal(size=len(firm))
    frame = pd.DataFrame({"firm": firm, "year": 2000 + year, "y": y, "x": x, "z": z, "true": regimes.ravel()})
    return frame[year < periods - firm % 5].reset_index(drop=True)


def dummies(frame, effects):
    kinds = {"unit": ["firm"], "period": ["year"], "both": ["firm", "year"]}[effects]
    return np.column_stack([pd.get_dummies(frame[kind]).to_numpy(float) for kind in kinds])


def least_squares(y, *columns):
    """The coefficients, the residuals and the design's rank."""
    x = np.column_stack(columns)
    coefficients, _, rank, _ = np.linalg.lstsq(x, y)
    return coefficients, np.asarray(y - x @ coefficients), rank


def forward(densities, matrix, initial):
    """The log-likelihood and the filtered probabilities of one chain, from (period, regime) densities."""
    loglik, predicted, filtered = 0.0, initial, []
    for density in densities:
        joint = predicted * density
        loglik += np.log(joint.sum())
        filtered.append(joint / joint.sum())
        predicted = filtered[-1] @ matrix
    return loglik, np.array(filtered)
