"""One adapter for each array library. Each module's LIBRARY is found with no list to edit."""
