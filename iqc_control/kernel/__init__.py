"""All that a proof trusts: the sets, the lemmas, the theorems and the check."""
