"""Powers of two that take the units out of states and channels."""

import numpy as np
from scipy.linalg.lapack import dgebal, dposv, zgebal, zgesv

from ..kernel.arrays import Array
from .floats import NEAR_ZERO
from .poles import enclosed

# Scaling by powers of two is exact, so these constants affect the conditioning of a problem and never its data.
_CHANNEL_SWEEPS = 8  # that even out the gains of the inputs and the outputs
_CHAIN_FREQUENCIES = (0.079, 0.79, 7.9)  # at which a long chain's resolvent is probed
_BLURRED, _MUCH_WORSE = 1e-8, 1e4  # a scaling harms the poles if their error passes the first, and grows by the second
_FITS, _FIT_SETTLED = 4, 0.3  # the most rounds of the fit, and the relative change of its weights that ends them
_NO_RATE = 1e-6  # a state's rate this far below its couplings counts as none
_DESCENT_STEPS, _WORTH_A_STEP = 40, 0.02  # the most steps that lower the cost of the units, and their least gain
_LEAK, _LENGTHS = 1e-3, 2.0 ** np.arange(-3, 5)  # makes such a step unique; the multiples of it that are tried
_DEFINITE = 1e-14  # the share added to a Laplacian's diagonal
_ROW_SWEEPS, _LEAST_UNIT = 50, 256  # the most that even out a weight's rows; no unit falls below the given over this
_FILL = 1e-60  # of the largest square, added to all of a pencil's, so that the sweeps on it converge
_PENCIL_SWEEPS, _PENCIL_SETTLED = 200, 0.05  # the most of those, and the relative change that ends them
_NOISE_RATE = 1e-12  # a rate this far below the fastest is rounding noise, and does not count towards the typical one
_PROBE = 0.61 + 0.79j  # where the response is sampled: at the typical rate, and away from stable poles
_SQUARABLE = 1e50  # a larger entry overflows in the descent; the fit drifts so far only along a very long chain
_IMBALANCE = 32  # B and C are rescaled only if they are this much larger than the response needs
_TRUST = 1e8  # the weight of a strong two-way coupling in the fit, beside that of a one-way coupling
_FADING_BITS = 6  # an entry more than 2^6 below the typical rate starts to fade from the fit
_CHANNEL_ANCHOR, _STATE_ANCHOR = 1e-5, 1e-9  # weak pulls towards the given units, which make the fit unique
_TRUSTED_DIAGONAL = 1e-4  # a scaled diagonal entry below this may be noise, and does not choose a channel's unit
LONG_CHAIN = 24  # states; in a shorter one, sensitive poles are rather those of a repeated lag
DRIFT = 2.0**16  # a ratio of units below which poles keep enough digits in any case


def power_of_two(sizes: Array) -> Array:
    """The nearest powers of two, and 1 for a size of 0."""
    return np.exp2(np.rint(np.log2(np.where(sizes > 0, sizes, 1.0))))


def balancing_scale(A: Array) -> Array:
    """Powers of two `t` for which each row of A / t[:, None] * t is about as large as its column, by LAPACK."""
    gebal = zgebal if np.iscomplexobj(A) else dgebal
    return gebal(np.asarray_chkfinite(A), scale=1, permute=0)[3] if len(A) else np.ones(0)


def system_scale(S: Array, n: int, discrete: bool) -> tuple[Array, Array]:
    """The powers of two for which S / rows * columns has the n states of S = [[A, B], [C, D]] in `state_scale`."""
    t = state_scale(S[:n, :n], S[:n, n:], S[n:, :n], discrete)
    rows, columns = (np.r_[t, np.ones(size - n)] for size in S.shape)
    return rows[:, None], columns


def state_scale(A: Array, B: Array, C: Array, discrete: bool, unitless_channels: bool = False) -> Array:
    """Powers of two `t` that balance A / t[:, None] * t, B / t[:, None] and C * t.

    Balancing A alone leaves the parts of a reducible A in whatever units they came. So first fit, in logarithms, one
    unit to each state and channel that brings every nonzero coupling near the typical rate of the system. That fit
    is linear, so it undoes any change of units. Rounding noise in place of zeros can mislead it, which shows in a B
    and a C that are far larger than the response needs. Their norms are then minimized.
    """
    (n, m), size = B.shape, len(A) + B.shape[1] + len(C)
    if n == 0:
        return np.ones(0)
    A = A - discrete * np.eye(n)
    links = np.zeros((size, size))
    links[:n, :n], links[:n, n : n + m], links[n + m :, :n] = abs(A), abs(B), abs(C)
    roots = np.sqrt(links[:n, :n])
    rates = (roots * roots.T).max(axis=1)
    level = np.exp(np.log(rates[rates > _NOISE_RATE * rates.max()]).mean()) if rates.any() else 1.0
    links.flat[:: size + 1] = 0
    t = np.exp2(np.rint(_fit(links / level, np.arange(size) >= n)[:n]))
    t *= dgebal(A / t[:, None] * t, scale=1, permute=0)[3]
    if not (B.any() and C.any()):
        return t
    a, b, c = A / t[:, None] * t / level, B / t[:, None] / level, C * t
    if not unitless_channels:
        gains = abs(c @ zgesv(_PROBE * np.eye(n) - a, b)[2])
        for _ in range(_CHANNEL_SWEEPS):
            tops = np.concatenate([gains.max(axis=0), gains.max(axis=1)])
            units = np.sqrt(np.where(tops > 0, tops, 1))
            inputs, outputs = units[:m], units[m:, None]
            gains, b, c = gains / inputs / outputs, b / inputs, c / outputs
            if abs(np.log2(units)).max() < 1:
                break
    into, out = abs(b).max(axis=1), abs(c).max(axis=0)
    if max(into.max(), out.max()) < _SQUARABLE and into.max() * out.max() > _IMBALANCE * max(1, (into * out).max()):
        t *= power_of_two(np.exp(_least_norms(abs(a), into, out)))
    if n >= LONG_CHAIN and t.max() > DRIFT * t.min():
        # The fit of A alone can drift too, where its entries fade along a dense chain. Then the given units serve.
        for own in (state_scale(A, B[:, :0], C[:0], False), balancing_scale(A)):
            t = own if _blurs_poles(A / own[:, None] * own / level, t / own) else t
    return t * power_of_two(np.sqrt(abs(B / t[:, None]).max()) / np.sqrt(abs(C * t).max()))


def _blurs_poles(A: Array, step: Array) -> bool:
    """Whether a change of units leaves the poles to rounding, as a mild one does that adds up along a long chain."""
    if step.max() <= DRIFT * step.min():
        return False
    probe = np.cos(np.arange(len(A)))  # a sensitive pole shows in the resolvent, which is cheaper to ask first
    solved = (zgesv(1j * omega * np.eye(len(A)) - A, np.c_[probe, probe * step])[2] for omega in _CHAIN_FREQUENCIES)
    if all(abs(x[:, 1] / step).max() <= DRIFT * abs(x[:, 0]).max() for x in solved):
        return False
    after = enclosed(A / step[:, None] * step).errors.max()
    return bool(after > _BLURRED and after > _MUCH_WORSE * enclosed(A).errors.max())


def _fit(links: Array, pinned: Array) -> Array:
    """The x that brings the nonzero entries of links * 2^(x - x[:, None]) near 1, and where that leaves a choice, the
    pinned x near 0. Entries far below the rest, such as rounding noise, fade from the fit. Strong couplings
    that go both ways count most: their product has no unit, so they cannot be noise, or the tail of a sampled chain.
    """
    linked, roots, leak = links > 0, np.sqrt(links), np.where(pinned, _CHANNEL_ANCHOR, _STATE_ANCHOR)
    x, logs, weights = np.zeros(len(links)), np.log2(links + ~linked), linked.astype(float)
    trust = 1 + _TRUST * np.minimum(roots * roots.T, 1) ** 2
    for _ in range(_FITS):
        coupling = trust * weights
        pull = coupling * logs
        step = _diffuse(coupling, leak, pull.sum(axis=1) - pull.sum(axis=0))
        x += step
        logs += step - step[:, None]
        faded = _FADING_BITS / np.maximum(-logs, _FADING_BITS)
        faded *= faded * faded * linked  # an entry fades with the cube of its misfit
        if (abs(faded - weights) <= _FIT_SETTLED * weights).all():
            break
        weights = faded
    return x


def _least_norms(A: Array, b: Array, c: Array) -> Array:
    """Logarithms of the state units that minimize log |b| + log |c| + |A off its diagonal|² / 2, a convex function.

    Each entry of A is measured against the rates of its two states.
    """
    n, couplings = len(A), A - np.diag(A.diagonal())
    rows, columns = couplings.max(axis=1), couplings.max(axis=0)
    rates = np.maximum(A.diagonal(), np.sqrt(rows * columns))
    rates = np.where(rates > _NO_RATE * np.minimum(rows + columns, 1), rates, 1)
    squares = couplings**2 / rates / rates[:, None]

    def cost(x: Array) -> float:
        t = np.exp(2 * np.clip(x, -100, 100))
        return float((1 / t) @ squares @ t + np.log(b**2 @ (1 / t)) + np.log(c**2 @ t))

    x = np.zeros(n)
    for _ in range(_DESCENT_STEPS):
        t = np.exp(2 * x)
        flow = np.zeros((n + 2, n + 2))  # the inputs and the outputs are two more nodes
        flow[:n, :n] = squares * t / t[:, None]
        flow[:n, n], flow[n + 1, :n] = b**2 / t / (b**2 @ (1 / t)), c**2 * t / (c**2 @ t)
        force = np.append((flow.sum(axis=1) - flow.sum(axis=0))[:n], [0, 0])
        step = _diffuse(flow, np.full(n + 2, _LEAK / n), force / 2)[:n]
        best = min((x + length * step / max(1, abs(step).max()) for length in _LENGTHS), key=cost)
        if not cost(x) - cost(best) > _WORTH_A_STEP:
            break
        x = best
    return x


def _diffuse(weights: Array, leak: Array, force: Array) -> Array:
    """Solve with the Laplacian of the graph that has these weights, plus a diagonal."""
    laplacian = -weights - weights.T
    laplacian.flat[:: len(leak) + 1] = leak - laplacian.sum(axis=1) * (1 + _DEFINITE)  # definite despite rounding
    return dposv(laplacian.T, force, lower=1, overwrite_a=True)[1]


def channel_scale(sizes: Array) -> Array:
    """Powers of two `d` that bring the largest entry in each nonzero row of d[:, None] * sizes * d near 1.

    Where entries off the diagonal dominate, many `d` do that. The diagonal chooses among them, which makes the choice
    independent of units, unless it is so small that it may be rounding noise. Then the given units choose.
    """
    sizes = np.maximum(sizes, sizes.T)
    known, given = sizes.diagonal() > 0, 1 / power_of_two(np.sqrt(sizes.max(initial=0)))
    d = 1 / power_of_two(np.sqrt(sizes.diagonal()))
    coupled = (sizes * d * known).max(axis=1, initial=0)
    for start in (np.where(known, d, np.where(coupled > 0, 1 / power_of_two(coupled), given)), np.full(len(d), given)):
        d = start
        for _ in range(_ROW_SWEEPS):
            rows = power_of_two(np.sqrt((d[:, None] * sizes * d).max(axis=1)))
            d, last = np.maximum(d / rows, given / _LEAST_UNIT), d
            if (d == last).all():
                break
        if (d * sizes.diagonal() * d > _TRUSTED_DIAGONAL)[known].all():
            break
    return d


def pencil_scale(sizes: Array, n: int) -> tuple[Array, Array]:
    """Powers of two for the equations and the states of a pencil, given the sizes of [[pencil, B], [C, 0]].

    A fit in logarithms takes the units out, and then the pencil's rows and columns are brought to equal norms.
    """
    x = np.exp2(_fit(np.pad(sizes, ((0, sizes.shape[1]), (len(sizes), 0))), np.zeros(sum(sizes.shape), bool)))
    left, right = 1 / x[:n], x[len(sizes) :][:n]
    squares = (left[:, None] * sizes[:n, :n] * right) ** 2
    squares += _FILL * squares.max(initial=0) + NEAR_ZERO
    down = across = np.ones(n)
    for _ in range(_PENCIL_SWEEPS):
        down = 1 / (squares @ across)
        across, last = 1 / (down @ squares), across
        if (abs(across / last - 1) < _PENCIL_SETTLED).all():
            break
    return power_of_two(left * np.sqrt(down)), power_of_two(right * np.sqrt(across))
