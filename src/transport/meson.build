sources += files(
  'control.cpp',
  'core_cache.cpp',
  'seat.cpp',
  'shm/arena.cpp',
  'shm/mapping.cpp',
  'shm/memory_limit.cpp',
  'shm/shm_channel.cpp',
  'tcp/sockets.cpp',
  'tcp/stream_channel.cpp',
  'tcp/submitter.cpp',
  'world_network.cpp')
