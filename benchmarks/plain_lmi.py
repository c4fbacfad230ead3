"""The worst-case gain of a loop with real parameters, written plainly in cvxpy: what gain() is timed against."""

import cvxpy as cp
import numpy as np
from scipy.linalg import block_diag


def plain_gain(G, bounds, pole):
    """First-order D-G multipliers with the basis [1; pole / (s + pole)], for parameters in [-bound, bound]."""
    k, n = len(bounds), G.nstates
    inputs = G.ninputs
    v = np.diag(bounds) @ np.hstack([G.C[:k], np.zeros((k, 2 * k)), G.D[:k]])
    e = np.hstack([G.C[k:], np.zeros((G.noutputs - k, 2 * k)), G.D[k:]])
    _, v_filtered, w_filtered, w, d = np.split(np.eye(n + 2 * k + inputs), np.cumsum([n, k, k, k]))
    AB = np.vstack([np.hstack([G.A, np.zeros((n, 2 * k)), G.B]), pole * (v - v_filtered), pole * (w - w_filtered)])
    state = block_diag(np.eye(n + 2 * k), np.zeros((0, inputs)))

    P, squared = cp.Variable((n + 2 * k, n + 2 * k), symmetric=True), cp.Variable()
    half = state.T @ P @ AB + (e.T @ e - squared * (d.T @ d)) / 2
    for i, bound in enumerate(bounds):
        D, g = cp.Variable((2, 2), PSD=True), cp.Variable()
        p, q = np.vstack([v[i], v_filtered[i]]), np.vstack([w[i], w_filtered[i]])
        half += (p.T @ D @ p - q.T @ D @ q) / (2 * bound**2) + g * (p.T @ np.array([[0, 1], [-1, 0]]) @ q) / bound**2
    problem = cp.Problem(cp.Minimize(squared), [half + half.T << 0])
    problem.solve(solver="CLARABEL")
    return None if squared.value is None else float(np.sqrt(squared.value))
