# The inference service, as real processes with real clients.
if 'inference_service' in examples
  foreach name : boost.found() ? ['inference_service', 'inference_http'] : ['inference_service']
    # -B leaves no compiled modules in the source tree.
    test(name, find_program('python3'),
      args: ['-B', files(name + '_test.py'), '--verbose'],
      env: {
        'TUTTI': tutti_cli.full_path(),
        'INFERENCE_SERVICE': examples['inference_service'].full_path(),
        'INFERENCE_CLIENT': examples['inference_client'].full_path(),
        'HAS_HTTP': boost.found().to_string(),
        'SANITIZERS': get_option('b_sanitize'),
      },
      depends: [tutti_cli, examples['inference_service'], examples['inference_client']],
      timeout: 600)
  endforeach
endif

if 'http_service' in examples
  test('http_service', find_program('python3'),
    args: [files('http_service_test.py'), '--verbose'],
    env: {'TUTTI': tutti_cli.full_path(), 'HTTP_SERVICE': examples['http_service'].full_path()},
    depends: [tutti_cli, examples['http_service']],
    timeout: 600)
endif
