"""A run as data, and its pages."""
