"""The commands. Each module parses the arguments of one, calls a lower package, and prints.

Each has a function `main(argv)` that returns the exit code. The work is imported only after the
arguments are parsed, where that keeps --help quick.
"""
