"""Weighing models and summing the weights: what every search shares."""
