"""A Python client of the sysid service."""
