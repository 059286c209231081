project(
  'mpistream',
  ['c', 'cpp'],
  version: run_command('cut', '-d"', '-f2', 'mpistream/_version.py', check: true).stdout().strip(),
  license: 'BSD-3-Clause',
  meson_version: '>=1.3',
  default_options: ['c_std=gnu11', 'cpp_std=c++20', 'buildtype=release', 'warning_level=2'],
)

python = import('python').find_installation(pure: false)

subdir('native')
subdir('bindings')

install_subdir(
  'mpistream',
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: [
    '__pycache__',
    'bench/__pycache__',
    'cli/__pycache__',
    'life/__pycache__',
    'patterns/__pycache__',
  ],
)
