"""The paper's investment over several set-ups of a light: direct, meta and geometric."""
