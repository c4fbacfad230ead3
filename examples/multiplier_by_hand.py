"""A multiplier by hand: build Pi, split it, factor it, and run the soft, hard and rho-hard tests.

A resonant plant in discrete time is in negative feedback with a static nonlinearity, whose slopes are between 0 and 6.
The circle criterion cannot prove this loop stable. A Zames-Falb multiplier with one delay can.
"""

import control as ct
import numpy as np

import iqc_control as iqc

z = ct.tf("z")
G = -0.2 * z / (z**2 - 1.2 * z + 0.6)
slope, h = 6, 0.6

# 1. Build. The sector gives w (slope v - w) >= 0. The slopes let the filter 1 - h / z into that product, for h <= 1.
circle = iqc.Multiplier([[0, slope], [slope, -2]], nv=1, hard=True, rho=0)
weight = ct.combine_tf([[0, slope * (1 - h * z)], [slope * (1 - h / z), h * (z + 1 / z) - 2]])
Pi = iqc.Multiplier(weight, nv=1)
print("The circle criterion proves stability:", iqc.Feedback(G, circle).analyze().certified)
print("Pi11 >= 0 and Pi22 <= 0 at every frequency, as the soft test needs:", Pi.is_pn())

# 2. Split: Pi = S + S~ + R, with S stable.
point = np.exp(1j)
S, R = Pi.split()
print("The split gives Pi back:", np.allclose(S(point) + S(point).conj().T + R, Pi(point)))

# 3. Factor: Pi = psi~ J psi, with psi stable and stably invertible. In these factors the IQC is hard.
psi, J = Pi.j_spectral()
print("The factors give Pi back:", np.allclose(psi(point).conj().T @ J @ psi(point), Pi(point)))
print(f"J = {J.tolist()}; psi has its pole at {abs(psi.poles()[0]):.2f} and its zero at {psi.zeros()[0].real:.2f}")

# 4. The soft test needs only Pi, and its P may have any sign. The hard test needs hard factors and P > 0.
soft = iqc.Feedback(G, Pi).analyze("soft")
hard = iqc.Feedback(G, iqc.Multiplier.from_factors(psi, J, nv=1, hard=True)).analyze("hard")
for name, result in (("soft", soft), ("hard", hard)):
    least = np.linalg.eigvalsh(result.certificate.P).min()
    print(f"The {name} test proves stability: {result.certified}; the least eigenvalue of P is {least:.2g}")

# 5. With the weight rho^(-2k) the IQC still holds, as long as h <= rho^2. That is for us to declare.
weighted = iqc.Multiplier(weight, nv=1, hard=True, rho=h**0.5)
print("\nThe rate that the rho-hard test proves:", iqc.Feedback(G, weighted).rate("rho-hard"), sep="\n")
automatic = iqc.Feedback(G, iqc.SlopeRestricted(0, slope))
print("\nThe same, if the toolbox chooses the multiplier:", automatic.rate(), sep="\n")
