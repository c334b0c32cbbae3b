"""Loop closure: a solve on a copy of the map, landed as one transaction."""
