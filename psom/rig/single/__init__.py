"""The fit of one set-up: a camera model, and the departures from it that the rows support."""
