"""Skips the copy of the shared arrays that a forked child gets, if `subprocess` is forking.

That module forks only for arguments such as `preexec_fn` and `user`, and then waits for the exec.
"""

import subprocess
from functools import cache

from mpistream._base.native import lib


@cache
def spare_the_copy() -> None:
    plain = vars(subprocess).get("_fork_exec")
    if plain is None:
        return

    def fork_exec(*arguments: object) -> object:
        lib.ms_memory_expect_exec(True)
        try:
            return plain(*arguments)
        finally:
            lib.ms_memory_expect_exec(False)

    vars(subprocess)["_fork_exec"] = fork_exec
