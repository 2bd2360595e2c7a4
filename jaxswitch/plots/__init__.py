"""Pictures. Each takes and returns matplotlib axes."""
