"""Runs each job in a pod of its own."""
