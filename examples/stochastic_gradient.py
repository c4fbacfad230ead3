"""Chapter 6 of the thesis: the rate and the error floor of stochastic gradient methods, and how they trade off.

Give a file name to save the figure.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from iqc_control.algorithms import sgd

m, L = 1, 10
print(f"Proposition 1 and Theorem 8 at step 0.005\n{'':18}{'closed form':>22}{'thesis LMI':>22}{'lifted LMI':>22}")
print(f"{'assumption':18}" + f"{'rho²':>12}{'floor':>10}" * 3)
for assumption in ("quadratic_growth", "bounded_gradient", "smooth", "convex", "strongly_convex"):
    method = sgd(m, L, 0.005, assumption)
    proofs = [method.floor(lmi=lmi) for lmi in ("thesis", "lifted")]
    pairs = [method.closed_form(), *((proof.certificate.rho, proof.bound) for proof in proofs)]
    print(f"{assumption:18}" + "".join(f"{rho**2:12.6f}{floor:10.6f}" for rho, floor in pairs))

variants = {
    "plain": {},
    "relative noise 0.1": {"relative_noise": 0.1},
    "Nesterov 0.5": {"momentum": 0.5},
    "heavy ball 0.5": {"momentum": 0.5, "momentum_form": "heavy_ball"},
}
print(f"\nLemmas 24 and 25: floors at step 0.01, for strongly convex terms\n{'':20}    thesis    lifted  attained")
for name, options in variants.items():
    thesis, lifted = (sgd(m, L, 0.01, "strongly_convex", **options).floor(lmi=lmi) for lmi in ("thesis", "lifted"))
    print(f"{name:20}{thesis.bound:10.6f}{lifted.bound:10.6f}{lifted.attained:10.6f}")

figure, (by_step, by_rate, by_time) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
steps, losses = np.geomspace(1e-3, 0.08, 6), np.linspace(0.004, 0.0179, 8)
for lmi in ("thesis", "lifted"):
    proofs = [sgd(m, L, step).floor(lmi=lmi) for step in steps]
    (line,) = by_step.loglog(steps, [proof.bound for proof in proofs], ".-", label=f"floor, {lmi}")
    gaps = [1 - proof.certificate.rho**2 for proof in proofs]
    by_step.loglog(steps, gaps, "--", color=line.get_color(), label=f"1 - ρ², {lmi}")
    by_rate.plot(losses, [sgd(m, L, 0.01).floor(np.sqrt(1 - loss), lmi=lmi).bound for loss in losses], ".-", label=lmi)
by_step.set(title="A longer step is faster and less accurate", xlabel="step")
by_rate.set(title="Step 0.01: each rate has its floor", xlabel="1 - ρ²", ylabel="floor per unit of variance")
by_rate.locator_params(axis="x", nbins=5)

# Terms h x² / 2 + s x, with h = 10 one time in ten and else 0, and s = ±1.
rng, k = np.random.default_rng(0), np.arange(800)
for step in (0.01, 0.05):
    x, squares = np.ones(2000), []
    for _ in k:
        squares.append(np.mean(x**2))
        x = x - step * (L * (rng.random(len(x)) < m / L) * x + rng.choice([-1, 1], len(x)))
    (line,) = by_time.semilogy(k, sgd(m, L, step).error_bound(k), label=f"bound, step {step}")
    by_time.semilogy(k, squares, ":", color=line.get_color(), label="mean of 2000 runs")
by_time.set(title="The whole bound", xlabel="iteration", ylabel="mean-square error")
for axes in figure.axes:
    axes.legend()

if len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
elif plt.get_backend().lower() != "agg":
    plt.show()
