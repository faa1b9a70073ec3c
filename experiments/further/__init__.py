"""Further tables, from J. Walter, Rapid Learning in Robotics (1996)."""
