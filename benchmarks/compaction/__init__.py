"""Replays recorded agent runs through a compacting proxy, and measures what reaches the model.

Nothing here imports `gateway`: it is judged by its HTTP traffic and its transcript files alone.
"""
