# Tutti as a citizen of an Asio loop. CI also builds this with the newest Asio and clang.
asio_tests = executable('asio',
  files('context_test.cpp', 'coroutines_test.cpp', 'posting_test.cpp', 'tokens_test.cpp'),
  include_directories: test_headers,
  dependencies: tutti_dep,
  link_with: [doctest_main, test_ranks],
  kwargs: quick_unit)
test('asio', asio_tests, suite: ['asio', 'threads'], timeout: 300)
