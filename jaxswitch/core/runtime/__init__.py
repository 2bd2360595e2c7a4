"""How array code is compiled, cached and run in batches. Batch axes always come last."""
