"""Foundation models: their names, the cache, and the downloads that fill it."""
