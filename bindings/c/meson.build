fs = import('fs')
soversion = '0'

# The MPI: that of a compiler which is itself a wrapper, such as Cray's, or else that of mpicc.
mpi_definitions = ['OMPI_SKIP_MPICXX', 'MPICH_SKIP_MPICXX']  # or C++ would need another library
mpi_includes = []
mpi_link_args = []
if not meson.get_compiler('cpp').has_function('PMPI_Init', prefix: '#include <mpi.h>')
  mpicc = find_program(get_option('mpicc'))
  shown = run_command(mpicc, '-show', check: true).stdout()
  foreach word : shown.replace('-Wl,-rpath -Wl,', '-Wl,-rpath,').split()
    word = word.strip('"')
    if word.startswith('-I')
      mpi_includes += word.substring(2).strip('"')
    elif word.startswith('-D')
      mpi_definitions += word.substring(2)
    elif word.substring(0, 2) in ['-L', '-l'] or word.startswith('-Wl,-rpath,')
      mpi_link_args += word.replace('"', '')
    endif
  endforeach
endif
mpi_compile_args = []
foreach folder : mpi_includes
  mpi_compile_args += '-I' + folder
endforeach
foreach definition : mpi_definitions
  mpi_compile_args += '-D' + definition
endforeach
mpi = declare_dependency(compile_args: mpi_compile_args, link_args: mpi_link_args)

c_api_includes = include_directories('.', 'include', '../../native')
c_api_args = ['-Wno-missing-field-initializers', '-DMPISTREAM_VERSION="@0@"'.format(meson.project_version())]

# The sources are listed when Meson configures, which it does again once this file has changed.
c_api_objects = static_library(
  'mpistream_c',
  run_command('sh', '-c', 'ls *.cpp', check: true).stdout().split(),
  include_directories: [c_api_includes, core_includes],
  cpp_args: c_api_args,
  dependencies: mpi,
  # As one unit it compiles in a quarter of the time, and an enqueue is inlined from end to end.
  override_options: ['unity=on', 'unity_size=64', 'optimization=2'],
  pic: true,
)

advance_sources = []
if fs.exists('advance/meson.build')
  subdir('advance')
endif

c_api_library = shared_library(
  'mpistream',
  advance_sources,
  include_directories: c_api_includes,
  cpp_args: c_api_args,
  dependencies: [core, mpi],
  link_whole: c_api_objects,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  link_depends: 'exports.map',
  version: meson.project_version(),
  soversion: soversion,
  install: true,
)
install_headers(
  'include/mpistream/mpi_queue.h',
  '../../native/include/mpistream/device.h',
  subdir: 'mpistream',
)

# Both packages find the rest from where they lie, so an installation can be moved.
libdir = get_option('prefix') / get_option('libdir')
package = {
  'VERSION': meson.project_version(),
  'SOVERSION': soversion,
  'INCLUDE_FROM_LIB': fs.relative_to(get_option('prefix') / get_option('includedir'), libdir),
}
configure_file(
  input: 'mpistream.pc.in',
  output: 'mpistream.pc',
  configuration: package + {
    'MPI_COMPILE_ARGS': ' '.join(mpi_compile_args),
    'MPI_LINK_ARGS': ' '.join(mpi_link_args),
  },
  install_dir: get_option('libdir') / 'pkgconfig',
)
cmake_dir = get_option('libdir') / 'cmake/mpistream'
configure_file(
  input: 'mpistream-config.cmake.in',
  output: 'mpistream-config.cmake',
  format: 'cmake@',
  configuration: package + {
    'MPI_INCLUDES': ';'.join(mpi_includes),
    'MPI_DEFINITIONS': ';'.join(mpi_definitions),
    'MPI_LINK_ARGS': ';'.join(mpi_link_args),
  },
  install_dir: cmake_dir,
)
configure_file(
  input: 'mpistream-config-version.cmake.in',
  output: 'mpistream-config-version.cmake',
  format: 'cmake@',
  configuration: package,
  install_dir: cmake_dir,
)
