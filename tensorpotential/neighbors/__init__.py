"""Structures as plain arrays, and their bonds."""
