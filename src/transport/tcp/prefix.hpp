#pragma once

#include <array>

#include "transport/channel.hpp"

namespace tutti::transport::tcp {

constexpr std::size_t padded(std::size_t bytes) noexcept { return (bytes + 7) / 8 * 8; }

/// The start of a frame on a stream. The payload follows, padded to a multiple of 8 bytes.
struct Prefix {
  static constexpr std::uint32_t max_bytes = (1U << 24U) - 1;

  [[nodiscard]] std::size_t frame_bytes() const noexcept { return sizeof(Prefix) + padded(bytes); }

  std::uint32_t bytes : 24;
  std::uint32_t number : 8;  ///< The low bits of the frame's index, which show a stream that is out of step.
  /// How much of the opposite stream has arrived, in units of 8 bytes and modulo 2^32.
  std::uint32_t acknowledged;
  std::array<std::byte, header_bytes> header;
};

/// The start of every connection. The stream is repeated from one position to another, and then goes on.
struct Resumption {
  std::uint64_t from;
  std::uint64_t until;
};

}  // namespace tutti::transport::tcp
