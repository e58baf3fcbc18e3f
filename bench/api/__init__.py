"""The commands as functions, each in a module of its own. `bench` itself offers them by name."""
