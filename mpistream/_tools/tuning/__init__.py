"""The learned choice of a collective's algorithm: timings, training, and the stored model."""
