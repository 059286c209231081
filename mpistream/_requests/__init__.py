"""Turns the arguments of an `*_init` call into a schedule that is bound to memory."""
