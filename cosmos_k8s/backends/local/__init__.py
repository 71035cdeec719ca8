"""Runs jobs on this machine or in its Docker."""
