"""What is computed, by which files, and how it is checked, timed and stored. Nothing here runs a kernel."""
