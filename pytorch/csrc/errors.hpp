#pragma once

#include <c10/util/Exception.h>
#include <tutti/error.hpp>

namespace tutti::pytorch {

/// Throws `error` as `torch.distributed.DistBackendError`, with the name of its code before its text.
[[noreturn]] inline void throw_to_torch(const Error& error) {
  C10_THROW_ERROR(DistBackendError, c10::str("Tutti reports ", error.code().message(), " - ", error.message()));
}

/// Runs `body`, and throws Tutti's errors as PyTorch's.
template <class Body>
decltype(auto) translating_errors(const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    throw_to_torch(error);
  }
}

}  // namespace tutti::pytorch
