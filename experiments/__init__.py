"""Scripts that measure the package. Run each from the repository root with `python -m`."""
