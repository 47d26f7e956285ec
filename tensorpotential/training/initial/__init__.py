"""The model that a fit starts from: a new one, a loaded one, or its own checkpoint."""
