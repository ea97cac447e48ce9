# `./dev bench --show`, which builds and measures nothing. results-v1.json is from a real run, and must never change.
python = find_program('python3', required: false)
if python.found()
  test('bench-results', python, args: files('stored_results_test.py'), env: {'PYTHONUTF8': '1'}, timeout: 300)
endif
