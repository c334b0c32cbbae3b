"""The `gbp-slam` command line: one file for each command, and what they share."""
