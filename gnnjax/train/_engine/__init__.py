"""Steps, the loop, batches and checkpoints. It knows no model and no task."""
