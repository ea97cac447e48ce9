# What needs no second rank.
unit = executable('unit',
  files(),
  include_directories: [test_headers, private_headers],
  dependencies: [tutti_dep, highway],
  link_with: doctest_main)
test('unit', unit, timeout: 300)
