#pragma once

#include <cstdint>
#include <string_view>

namespace tutti {

/// The pattern in which a call moves data. Every public call is one of these, or a few of them.
enum class CallKind : std::uint8_t {
  barrier,
  broadcast,
  all_reduce,
  reduce,
  all_gather,
  reduce_scatter,
  all_to_all,
  gather,
  scatter,
  send,
  recv,
  scan,
  exclusive_scan,
};

/// The enumerator's name.
constexpr std::string_view name_of(CallKind kind) noexcept {
  switch (kind) {
    case CallKind::barrier: return "barrier";
    case CallKind::broadcast: return "broadcast";
    case CallKind::all_reduce: return "all_reduce";
    case CallKind::reduce: return "reduce";
    case CallKind::all_gather: return "all_gather";
    case CallKind::reduce_scatter: return "reduce_scatter";
    case CallKind::all_to_all: return "all_to_all";
    case CallKind::gather: return "gather";
    case CallKind::scatter: return "scatter";
    case CallKind::send: return "send";
    case CallKind::recv: return "recv";
    case CallKind::scan: return "scan";
    case CallKind::exclusive_scan: return "exclusive_scan";
  }
  return "unknown";
}

/// Whether calls of this kind give each rank the reduction of the ranks up to it.
constexpr bool is_scan(CallKind kind) noexcept { return kind == CallKind::scan || kind == CallKind::exclusive_scan; }

/// Whether calls of this kind take a `Reduction`.
constexpr bool reduces(CallKind kind) noexcept {
  return kind == CallKind::all_reduce || kind == CallKind::reduce || kind == CallKind::reduce_scatter || is_scan(kind);
}

/// Whether one rank has a part of its own in calls of this kind.
constexpr bool has_root(CallKind kind) noexcept {
  return kind == CallKind::broadcast || kind == CallKind::reduce || kind == CallKind::gather ||
         kind == CallKind::scatter;
}

/// Whether calls of this kind are between two ranks, and so not collective.
constexpr bool is_point_to_point(CallKind kind) noexcept { return kind == CallKind::send || kind == CallKind::recv; }

}  // namespace tutti
