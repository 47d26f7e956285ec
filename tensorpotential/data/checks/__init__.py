"""Warnings about labels that look wrong, and about structures that occur twice."""
