"""The `mpistream` command, and the programs that it runs."""
