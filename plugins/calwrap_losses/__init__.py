"""The built-in plugins. They register through entry points, exactly as third parties do."""
