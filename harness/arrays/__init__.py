"""Number types, and how arrays of them lie in memory."""
