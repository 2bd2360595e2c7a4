"""Reversible-jump samplers over padded, masked states. Arrays only."""
