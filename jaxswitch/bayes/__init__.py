"""Bayesian selection among threshold models, and Bayesian splines."""
