"""Families: the distribution of y, given its location."""
