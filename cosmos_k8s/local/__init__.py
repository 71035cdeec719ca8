"""Runs the runner on this machine or in its Docker, for the modes that need no cluster."""
