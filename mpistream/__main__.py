from mpistream._tools.cli import script

raise SystemExit(script())
