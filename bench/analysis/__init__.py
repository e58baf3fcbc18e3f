"""Arrays in, numbers out: metrics, fusion, intervals, cost and published baselines."""
