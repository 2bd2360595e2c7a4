"""Choosing among models: `choose` ranks them by an information criterion, and `compare` tests the kind of switching."""
