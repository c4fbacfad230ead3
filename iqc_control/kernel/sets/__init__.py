"""The sets of operators that proofs are about: their data, centres, growth, and the facts that theorems rely on."""
