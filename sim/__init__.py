"""The simulated cell: a Puma 560 and cameras on tripods."""
