"""Images like photographs: a furnished room, lamps with shadows, a lens and a sensor."""
