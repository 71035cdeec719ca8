"""Builds a project's image and its manifest."""
