"""The health checks, a module for each table. One is imported only if the config has its table."""
