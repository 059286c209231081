"""The Python side of the native runtime: MPI, communicators, waiting and object lifetimes."""
