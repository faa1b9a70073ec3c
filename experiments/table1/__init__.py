"""The paper's Table 1, with baselines, and the report that `psom reproduce` writes."""
