"""Use what a study trained, outside the study."""
