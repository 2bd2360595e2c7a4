"""From files, frames and formulas to checked arrays. Nothing here imports JAX."""
