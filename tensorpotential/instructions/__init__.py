"""GRACE's vocabulary. Each class is typed settings and one lowering to a program."""
