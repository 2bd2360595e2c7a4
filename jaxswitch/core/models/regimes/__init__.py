"""Regime processes: how each period's regime arises."""
