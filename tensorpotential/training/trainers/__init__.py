"""Trainers: each computes the gradient of the loss for given weights and batches."""
