"""Test statistics, covariances, and their simulated distributions."""
