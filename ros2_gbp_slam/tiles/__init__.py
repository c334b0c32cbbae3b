"""The tile backend: fixed memory for each tile, placement, and the routes between tiles."""
