"""input.yaml: its keys, reading and checking it, and writing one for the user."""
