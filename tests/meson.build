# Debian's doctest has no pkg-config file.
if not cpp.has_header('doctest/doctest.h', required: get_option('tests'))
  subdir_done()
endif

test_headers = include_directories('.')
doctest_main = static_library('doctest_main', 'support/doctest_main.cpp')

subdir('unit')
subdir('cli')
