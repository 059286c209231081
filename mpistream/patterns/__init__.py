"""Communication patterns: pure functions from a topology to a schedule. No MPI and no I/O."""
