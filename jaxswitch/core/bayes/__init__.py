"""Reversible-jump samplers, over states that are padded to a fixed shape."""
