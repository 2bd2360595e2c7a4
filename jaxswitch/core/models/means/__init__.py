"""Means: the location of y in each regime."""
