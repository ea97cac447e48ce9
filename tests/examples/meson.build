# The inference service, as real processes with real clients.
if 'inference_service' in examples
  test('inference_service', find_program('python3'),
    args: [files('inference_service_test.py'), '--verbose'],
    env: {
      'TUTTI': tutti_cli.full_path(),
      'INFERENCE_SERVICE': examples['inference_service'].full_path(),
      'INFERENCE_CLIENT': examples['inference_client'].full_path(),
    },
    depends: [tutti_cli, examples['inference_service'], examples['inference_client']],
    timeout: 600)
endif

if 'http_service' in examples
  test('http_service', find_program('python3'),
    args: [files('http_service_test.py'), '--verbose'],
    env: {'TUTTI': tutti_cli.full_path(), 'HTTP_SERVICE': examples['http_service'].full_path()},
    depends: [tutti_cli, examples['http_service']],
    timeout: 600)
endif
