"""Every data layout to one manifest; splits; the leakage audit; decoded pixels."""
