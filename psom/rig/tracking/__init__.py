"""Following cameras while the robot works: their lag, their creep and their knocks."""
