"""From image files to what is seen in them."""
