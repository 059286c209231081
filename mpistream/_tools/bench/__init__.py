"""The benchmarks of `mpistream bench`, one in each module of this package.

To add one, write a module with a function `add_parser`; `calls.py` is the shortest example. The
command imports every module in order to list the flags, so a module must import MPI, Numba, CuPy,
torch and Matplotlib only inside its functions. The subpackage `support` holds the helpers.
"""
