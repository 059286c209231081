"""Turns an array of any library into an address, a shape and strides, and allocates arrays."""
