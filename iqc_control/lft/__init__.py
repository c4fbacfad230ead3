"""Arithmetic on uncertain numbers and systems, held as linear fractional transformations (LFTs)."""
