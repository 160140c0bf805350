"""The admin API under /api: the one way in for the console and the commands."""

from gateway.server.admin.routes import admin_routes

__all__ = ["admin_routes"]
