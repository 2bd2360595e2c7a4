"""Fits and comparisons in words."""
