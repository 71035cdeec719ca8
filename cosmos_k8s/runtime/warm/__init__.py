"""What runs in a warm pod: the server that forks runners, and the client that a task starts by exec."""
