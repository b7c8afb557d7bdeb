"""What the commands share: arguments, output and exit statuses."""
