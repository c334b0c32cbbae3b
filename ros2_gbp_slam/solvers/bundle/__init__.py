"""Bundle adjustment by CGNR: of a whole map, and of a sliding window."""
