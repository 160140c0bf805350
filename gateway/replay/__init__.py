"""Running a recorded conversation through the engine, with the recording in the model's place."""

from gateway.replay.engine import Replayed, replay
from gateway.replay.recording import Recording, read_recording

__all__ = ["Recording", "Replayed", "read_recording", "replay"]
