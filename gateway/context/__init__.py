"""What the model is sent: the view of a history, its size, and the cuts that keep it small."""
