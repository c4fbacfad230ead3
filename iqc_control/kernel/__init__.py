"""All that a proof trusts: the sets, the lemmas, the theorems and the check.

To audit it, read in this order.

1. `check`, `lmi` and `interval`: how a claim's inequalities are rebuilt and decided; `arb`, in python-flint.
2. `sets`: what is true of a block's members. `lemmas`: the IQCs that follow, in the language of `signals`.
3. `extended`, `dissipation` and `theorems.stability`: the IQC theorem. Most other theorems vary it.
4. `cells`, `modal`, `discs`, `enclosure` and `theorems.cover`: the proof one frequency at a time.
5. `recursions` and `theorems.methods`: optimization methods.

Three kinds of code here need no trust. `Linear` and `OpenProgram` collect a claim's inequalities for a solver, and no
check runs them. Floating point guesses inverses, congruences and polynomials, which intervals then test, so a bad guess
only fails the check. And limits on sizes only refuse.

A few constants are computed in floating point, with the allowances of `rounding`. Whatever else a proof takes on trust
goes through `Program.assume`, and the result lists it.
"""
