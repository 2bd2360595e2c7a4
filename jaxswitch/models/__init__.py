"""Models as users state them, and the registry of their names. Importing them loads no JAX."""
