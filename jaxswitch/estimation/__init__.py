"""Fits with names and dates: from a stated model and its data to estimates, summaries and saved files."""
