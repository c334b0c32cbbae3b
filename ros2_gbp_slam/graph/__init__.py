"""The live factor graph: its tables, factor types and robust losses."""
