"""Seeded problems on which the tests run the real algorithms."""

import numpy as np
import scipy.optimize


def problem(kind, n=12, dimension=3, ridge=0.2):
    """The gradients of seeded terms, their minimizer, and the class F(m, L) that holds each term."""
    rng = np.random.default_rng(3)
    rows, labels = rng.normal(size=(n, dimension)), rng.choice([-1.0, 1.0], n)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)

    def gradients(x):
        margin = x @ rows.T
        slope = margin - labels if kind == "least squares" else -labels / (1 + np.exp(labels * margin))
        return slope[..., None] * rows + ridge * x[..., None, :]

    best = scipy.optimize.fsolve(lambda x: gradients(x).mean(axis=0), np.zeros(dimension), xtol=1e-13)
    return gradients, best, ridge, ridge + (1 if kind == "least squares" else 0.25)
