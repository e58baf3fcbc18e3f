"""Arrays in, numbers out: fused models, intervals, cost and published baselines."""
