"""The search for proofs. Whatever it finds is a proposal: the check decides."""
