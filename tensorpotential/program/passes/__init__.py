"""Rewrites of a program with frozen weights. Each leaves its numbers as they were."""
