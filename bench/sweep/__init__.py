"""Optuna asks, a trainer trains, tracking records, and Optuna is told."""
