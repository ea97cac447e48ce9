project('asio', version: '1.24.0', license: 'BSL-1.0')

asio_dep = declare_dependency(include_directories: include_directories('asio/include', is_system: true))
