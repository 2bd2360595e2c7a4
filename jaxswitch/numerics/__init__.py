"""Arrays in, arrays out. Nothing here knows a model. Batch axes always come last."""
