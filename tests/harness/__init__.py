"""Runs tests on real ranks. tests/README.md says how."""
