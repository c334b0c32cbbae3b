"""Rigid motions, camera models and small matrices."""
