"""Pictures of what the activations do on an image."""
