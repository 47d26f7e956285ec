"""Passes: rewrites that make a program cheaper to run, and leave its results as they were."""
