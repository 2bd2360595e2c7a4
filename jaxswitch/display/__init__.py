"""Names of parameters and models, text with its tables, and the progress bar."""
