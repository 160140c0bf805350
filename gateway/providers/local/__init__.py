"""The embedded model: llama.cpp's server in a child process, which then serves as any other provider."""

from gateway.providers.local.process import serve

__all__ = ["serve"]
