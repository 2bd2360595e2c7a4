"""Results as names, sentences, tables and pictures."""
