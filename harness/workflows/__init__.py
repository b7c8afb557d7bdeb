"""What the commands and the API do, with no parsing and no printing."""
