"""What runs leave for later ones: artifacts, their place in the store, and what is up to date."""
