# The patterns that are too slow for the interpreter.
