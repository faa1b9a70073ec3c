"""What is wrong with a recording, and what to tell its owner."""
