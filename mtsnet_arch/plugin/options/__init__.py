"""Option files: reading them, and refusing what cannot take effect."""
