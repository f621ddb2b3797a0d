"""From TOML files to checked settings."""
