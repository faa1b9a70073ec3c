"""Tables as people save them: finding the header, the columns and their units."""
