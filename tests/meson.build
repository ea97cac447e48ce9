# Debian's doctest has no pkg-config file.
if not cpp.has_header('doctest/doctest.h', required: get_option('tests'))
  subdir_done()
endif

test_headers = include_directories('.')
doctest_main = static_library('doctest_main', 'support/doctest_main.cpp')
# Test programs are large and only need to be right, so they are compiled for speed of compilation.
quick_build = ['optimization=0']
test_ranks = static_library('test_ranks', 'support/ranks.cpp',
  include_directories: test_headers,
  dependencies: tutti_dep,
  override_options: quick_build)

subdir('unit')
subdir('cli')
subdir('asio')
subdir('loop')
subdir('gloo')
