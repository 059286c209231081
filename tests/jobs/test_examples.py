"""Each example checks its own result."""

import pytest
from harness.configurations import IS_THOROUGH
from harness.launch import ROOT, run, run_function

SOLVERS = ("shallow_water.py", "multigrid.py")
RUN_ELSEWHERE = ("gpu_", "ddp_", "fsdp_", *SOLVERS)
SCRIPTS = sorted(
    one for one in ROOT.glob("examples/*.py") if not one.name.startswith(RUN_ELSEWHERE)
)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_an_example_runs(script):
    assert run("python", script, ranks=3 if IS_THOROUGH else 2).output()


@pytest.mark.parametrize("name", SOLVERS)
def test_a_solver_gives_the_same_bits_on_any_number_of_ranks(name):
    outputs = [run("python", ROOT / "examples" / name, ranks=n).output() for n in (1, 3, 4)]
    assert len({output.split("bits ")[1] for output in outputs}) == 1


def test_the_own_schedule_runs_on_five_ranks():
    assert "5 ranks" in run("python", ROOT / "examples/bruck.py", ranks=5).output()


def solve_small_problems():
    import runpy

    import numpy as np

    import mpistream as ms

    example, comm = runpy.run_path(ROOT / "examples/conjugate_gradients.py"), ms.Comm()
    for shape in [(2, 2), (2, 3), (4, 2), (5, 5)]:
        noise = np.random.default_rng(0).random(shape)
        for b in (noise, np.ones(shape), np.zeros(shape), 1e-30 * noise, 1e30 * noise):
            if (solution := example["solve"](comm, b)) is not None:
                np.testing.assert_allclose(solution, example["solve_serially"](b), rtol=1e-9)


@pytest.mark.parametrize("ranks", [1, 2, 4] if IS_THOROUGH else [2])
def test_conjugate_gradients_stop_as_soon_as_they_have_converged(ranks):
    run_function(solve_small_problems, ranks=ranks).output()
