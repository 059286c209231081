advance_sources = files('operation.cpp', 'queues.cpp', 'requests.cpp')
install_headers('stream-triggering.h')

# The names under which MPI Advance's users link.
install_symlink(
  'libstream-triggering.so',
  pointing_to: 'libmpistream.so.' + soversion,
  install_dir: get_option('libdir'),
)
install_data(
  'stream-triggering-config.cmake',
  install_dir: get_option('libdir') / 'cmake/stream-triggering',
)
