"""A client of the sysid service."""

from sysid_client.client import Client, ServiceError

__all__ = ["Client", "ServiceError"]
