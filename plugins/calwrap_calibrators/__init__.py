"""The built-in calibrators. They register through entry points, exactly as third parties do."""
