"""The vocabulary that every other package speaks: messages, requests, replies and errors."""
