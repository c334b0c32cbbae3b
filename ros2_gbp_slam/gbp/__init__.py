"""Gaussian belief propagation on tiles: messages, beliefs, their schedule and its guard."""
