"""The loops that change the weights: Adam with its schedules, and SciPy's BFGS and L-BFGS-B."""
