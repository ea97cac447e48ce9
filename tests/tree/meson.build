# The manual against the code, and the layers against each other. docs/contributing.md has the rules.
python = find_program('python3')
# -B leaves no compiled modules in the source tree.
manual_code = custom_target('manual_code',
  output: ['fragments.cpp', 'programs.cpp'],
  depfile: 'manual_code.d',
  depend_files: files('pages.py'),
  command: [python, '-B', files('extract_code.py'), '@OUTPUT@', '@DEPFILE@'])

manual_fragments = static_library('manual_fragments', manual_code[0],
  include_directories: test_headers,
  dependencies: tutti_dep,
  cpp_args: ['-Wno-shadow', '-Wno-unused'],
  override_options: quick_build)
manual_programs = executable('manual_programs', manual_code[1], dependencies: tutti_dep, override_options: quick_build)

test('manual', python,
  args: ['-B', files('manual_test.py')],
  env: {'TUTTI': tutti_cli.full_path(), 'PROGRAMS': manual_programs.full_path()},
  depends: [tutti_cli, manual_fragments, manual_programs],
  suite: 'tree',
  timeout: 300)
test('layers', python, args: ['-B', files('layers_test.py')], suite: 'tree', timeout: 120)
