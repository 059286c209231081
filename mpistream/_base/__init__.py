"""What every other package uses: errors, argument checks, files and the native library."""
