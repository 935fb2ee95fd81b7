"""Trains the built-in models on a device, in whichever framework drives it."""
