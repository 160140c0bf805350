"""The HTTP way in: who may call, the routes, and replies in each caller's dialect."""

from gateway.server.routes import create_app

__all__ = ["create_app"]
