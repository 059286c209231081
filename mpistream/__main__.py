from mpistream.cli import main

raise SystemExit(main())
