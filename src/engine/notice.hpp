#pragma once

#include "base/bytes.hpp"

namespace tutti::runtime {

/// What ranks tell each other about a group, beside its channels.
enum class Notice : std::uint8_t {
  failed,     ///< With the error.
  shrinking,  ///< The sender will make no more calls. With the position of its last frame.
  goodbye,    ///< The same, and it will send no more notices either.
  question,   ///< Answered by the control thread, so even while the rank computes.
  answer,
  vote,
  out_of_memory,  ///< Of no one group: the sender has left the world, and sends no more notices.
};

/// How every notice starts.
inline ByteWriter begin_notice(Notice kind, std::uint64_t context) { return ByteWriter().value(kind).value(context); }

}  // namespace tutti::runtime
