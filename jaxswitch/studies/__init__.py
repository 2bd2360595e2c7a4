"""Monte Carlo studies: designs, the runner, its folder, and summaries."""
