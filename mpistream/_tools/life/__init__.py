"""Conway's Game of Life on a torus: the worked example, and the benchmark of halo exchange."""
