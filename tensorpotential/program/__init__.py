"""Programs over atoms and bonds: primitives, differentiation, passes and scheduling.

Nothing here knows a GRACE instruction, a file or a framework.
"""
