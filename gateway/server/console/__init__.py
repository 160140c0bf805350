"""The web console: static files that talk to the admin API, and the settings for its first-run page."""

from gateway.server.console.clients import list_clients
from gateway.server.console.files import console_routes

__all__ = ["console_routes", "list_clients"]
