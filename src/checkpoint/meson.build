sources += files('background_call.cpp', 'checked_file.cpp', 'index.cpp', 'load.cpp', 'parts.cpp', 'safetensors.cpp', 'save.cpp')
