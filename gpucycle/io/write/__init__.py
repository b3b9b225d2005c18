"""Write into users' stores, and write new ones."""
