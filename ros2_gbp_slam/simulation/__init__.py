"""Seeded worlds with ground truth, and the scoring of an estimate against it."""
