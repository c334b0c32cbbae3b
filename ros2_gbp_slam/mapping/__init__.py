"""The map as front ends and readers see it: events in, snapshots out."""
