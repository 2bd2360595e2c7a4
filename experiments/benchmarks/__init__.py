"""Timings of the package, against its peers and against other checkouts."""
