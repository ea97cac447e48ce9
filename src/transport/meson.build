sources += files(
  'core_cache.cpp',
  'cpu_info.cpp',
  'peer_table.cpp',
  'rank_resources.cpp',
  'shm/arena.cpp',
  'shm/mapping.cpp',
  'shm/memory_limit.cpp',
  'shm/shm_channel.cpp',
  'tcp/io_batcher.cpp',
  'tcp/journal.cpp',
  'tcp/sockets.cpp',
  'tcp/stream_channel.cpp',
  'world_network.cpp')
