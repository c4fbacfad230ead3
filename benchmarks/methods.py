"""Written methods beside AutoLyap and PEPit, both with Clarabel: the values and the times.

Each method is written from its paper. PEPit runs the same step; AutoLyap runs its own version of the method.
"""

import math
import warnings
from types import SimpleNamespace

import autolyap.algorithms as named
import autolyap.problemclass as classes
import PEPit
from autolyap import IterationIndependent, SolverOptions
from PEPit import functions, operators
from PEPit.primitive_steps import proximal_step

from iqc_control.algorithms import Cocoercive, Convex, Monotone, Smooth, method

INFINITE = math.inf


def momentum(step, beta, lookahead):
    return lambda f: lambda x, p: (x + beta * (x - p) - step * f.grad(x + lookahead * (x - p)), x)


def nesterov(L):
    beta = (math.sqrt(L) - 1) / (math.sqrt(L) + 1)
    return momentum(1 / L, beta, beta)


def triple_momentum(L):
    r = 1 - 1 / math.sqrt(L)
    return momentum((1 + r) / L, r**2 / (2 - r), r**2 / (1 + r) / (2 - r))


def douglas_rachford(A, B):
    def step(z):
        x = A.resolvent(z, 1)
        return z + B.resolvent(2 * x - z, 1) - x

    return step


def davis_yin(f, g, h):
    def step(z):
        x = f.prox(z, 0.5)
        return z + h.prox(2 * x - z - 0.5 * g.grad(x), 0.5) - x

    return step


def tseng(F, A):
    def step(x):
        y = A.resolvent(x - 0.2 * F(x), 0.2)
        return y - 0.2 * (F(y) - F(x))

    return step


def forward_reflected(F, A):
    return lambda x, p: (A.resolvent(x - 0.3 * F(x) + 0.15 * F(p), 0.15), x)


def theta(k, last=None):
    t = 1.0
    for i in range(1, k + 1):
        t = (1 + math.sqrt(1 + (8 if i == last else 4) * t * t)) / 2
    return t


def optimized_gradient(f):
    def step(x, y, *, k):
        new, t, following = x - f.grad(x), theta(k), theta(k + 1, 10)
        return new + (t - 1) / following * (new - y) + t / following * (new - x), new

    return step


def fista(f, h=None):
    def step(x, y, *, k):
        new = y - f.grad(y) if h is None else h.prox(y - f.grad(y), 1)
        return new, new + (theta(k) - 1) / theta(k + 1) * (new - x)

    return step


def silver(f):
    def step(x, *, k):
        return x - (1 + (1 + math.sqrt(2)) ** (((k + 1) & -(k + 1)).bit_length() - 2)) * f.grad(x)

    return step


def halpern(F):
    return lambda x, anchor, *, k: (anchor / (k + 2) + (k + 1) / (k + 2) * (x - F(x)), anchor)


def extragradient(step):
    return lambda F: lambda x: x - step * F(x - step * F(x))


RATES = {
    "gradient descent": ([Smooth(1, 10)], lambda f: lambda x: x - 0.15 * f.grad(x), named.GradientMethod(0.15)),
    "heavy ball": ([Smooth(1, 10)], momentum(0.15, 0.3, 0), named.HeavyBallMethod(0.15, 0.3)),
    "Nesterov, L/m = 20": ([Smooth(1, 20)], nesterov(20), named.NesterovConstant(1, 20)),
    "Nesterov, L/m = 1000": ([Smooth(1, 1000)], nesterov(1000), named.NesterovConstant(1, 1000)),
    "triple momentum": ([Smooth(1, 50)], triple_momentum(50), named.TripleMomentum(1, 50)),
    "proximal point": ([Convex(1)], lambda f: lambda x: f.prox(x, 0.7), named.ProximalPoint(0.7)),
    "Douglas-Rachford": ([Monotone(), Monotone(1, 2)], douglas_rachford, named.DouglasRachford(1, 1, "operator")),
    "Davis-Yin": ([Smooth(1, 2), Smooth(0, 3), Convex()], davis_yin, named.DavisYin(0.5, 1)),
    "extragradient": ([Monotone(1, 10)], extragradient(0.08), named.Extragradient(0.08, 0.08, "unconstrained")),
    "Tseng's splitting": ([Monotone(1, 3), Monotone()], tseng, named.TsengFBF(0.2, 1)),
    "forward-reflected-backward": ([Monotone(1, 3), Monotone()], forward_reflected, named.MalitskyTamFRB(0.15)),
}

HORIZONS = {
    "gradient descent": ([Smooth(0, 1)], lambda f: lambda x: x - 1.5 * f.grad(x), 20, "value"),
    "gradient descent, strongly convex": ([Smooth(0.1, 1)], lambda f: lambda x: x - f.grad(x), 10, "gradient"),
    "silver steps": ([Smooth(0, 1)], silver, 7, "value"),
    "heavy ball": ([Smooth(0.1, 1)], momentum(1, 0.4, 0), 8, "value"),
    "fast gradient": ([Smooth(0, 1)], fista, 10, "value"),
    "optimized gradient": ([Smooth(0, 1)], optimized_gradient, 10, "value"),
    "proximal gradient": ([Smooth(0, 1), Convex()], lambda f, h: lambda x: h.prox(x - f.grad(x), 1), 10, "value"),
    "FISTA": ([Smooth(0, 1), Convex()], fista, 8, "value"),
    "proximal point": ([Convex()], lambda f: lambda x: f.prox(x, 3), 10, "value"),
    "proximal point, monotone": ([Monotone()], lambda A: lambda x: A.resolvent(x, 2), 10, "residual"),
    "Halpern": ([Cocoercive(0.5)], halpern, 15, "gradient"),
    "extragradient": ([Monotone(0, 1)], extragradient(0.5), 5, "gradient"),
}


def by_autolyap(oracles, algorithm):
    def component(oracle):
        if oracle.has_values:
            m, L = oracle.m, oracle.L
            if L < INFINITE:
                return classes.SmoothStronglyConvex(m, L) if m else classes.SmoothConvex(L)
            return classes.StronglyConvex(m) if m else classes.Convex()
        return (
            [classes.StronglyMonotone(oracle.mu), classes.LipschitzOperator(oracle.L)]
            if oracle.mu
            else classes.MaximallyMonotone()
        )

    search = IterationIndependent.LinearConvergence
    P, *rest = search.get_parameters_distance_to_solution(algorithm)
    weights = (rest[1], rest[0], rest[2]) if len(rest) == 3 else rest
    problem, solver = (
        classes.InclusionProblem(list(map(component, oracles))),
        SolverOptions("cvxpy", cvxpy_solver="CLARABEL"),
    )
    squared = search.bisection_search_rho(problem, algorithm, P, *weights, tol=1e-5, solver_options=solver, verbosity=0)
    return None if squared["rho"] is None else math.sqrt(squared["rho"])


def by_pepit(oracles, build, steps, measure):
    problem = PEPit.PEP()

    def declared(oracle):
        if isinstance(oracle, Cocoercive):
            return problem.declare_function(operators.CocoerciveOperator, beta=oracle.beta)
        if oracle.lipschitz == INFINITE:
            kind = functions.StronglyConvexFunction if oracle.has_values else operators.StronglyMonotoneOperator
            return problem.declare_function(kind, mu=oracle.modulus)
        kind = (
            functions.SmoothStronglyConvexFunction
            if oracle.has_values
            else operators.LipschitzStronglyMonotoneOperatorCheap
        )
        return problem.declare_function(kind, mu=oracle.modulus, L=oracle.lipschitz)

    class Calls(SimpleNamespace):
        def grad(self, x):
            return self.term.gradient(x)

        def prox(self, x, step):
            return proximal_step(x, self.term, step)[0]

        __call__, resolvent = grad, prox

    terms = list(map(declared, oracles))
    total, step = sum(terms[1:], terms[0]), build(*(Calls(term=term) for term in terms))
    best, start = total.stationary_point(), problem.set_initial_point()
    problem.set_initial_condition((start - best) ** 2 <= 1)
    states = [start] * step.__code__.co_argcount
    for k in range(steps):
        before, states = states[0], step(*states, **({"k": k} if step.__code__.co_kwonlyargcount else {}))
        states = states if isinstance(states, tuple) else [states]
    x = states[0]
    metrics = {"value": lambda: total(x) - total(best), "gradient": lambda: total.gradient(x) ** 2}
    metrics["distance"] = lambda: (x - best) ** 2
    problem.set_performance_metric(metrics.get(measure, lambda: (x - before) ** 2)())
    return problem.solve(verbose=0, solver="CLARABEL")


def main():
    from speed import gap, header, row, show, timed

    warnings.simplefilter("ignore")
    oracles, build, algorithm = RATES["heavy ball"]
    by_autolyap(oracles, algorithm), by_pepit(oracles, build, 1, "value"), method(build(*oracles)).rate()  # loads all
    header("method", "AutoLyap", "its rate", "ours", "our rate", "gap", "ratio")
    for name, (oracles, build, algorithm) in RATES.items():
        slow, rho = timed(by_autolyap, oracles, algorithm)
        ours, result = timed(lambda build=build, oracles=oracles: method(build(*oracles)).rate())
        row(
            name,
            show(slow),
            f"{rho:.6f}" if rho else "none",
            show(ours),
            f"{result.bound:.6f}",
            gap(result),
            f"{slow / ours:.1f}x",
        )
    header("method", "N", "measure", "PEPit", "its value", "ours", "our bound", "gap", "ratio")
    for name, case in HORIZONS.items():
        slow, value = timed(by_pepit, *case)
        ours, result = timed(lambda case=case: method(case[1](*case[0])).after(*case[2:]))
        row(
            name,
            *case[2:],
            show(slow),
            f"{value:.6g}",
            show(ours),
            f"{result.bound:.6g}",
            gap(result),
            f"{slow / ours:.1f}x",
        )


if __name__ == "__main__":
    main()
