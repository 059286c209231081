"""Random programs and injected faults. README.md says how to run them."""
