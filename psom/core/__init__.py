"""The mathematics of PSOMs. Nothing here knows of cameras or robots."""
