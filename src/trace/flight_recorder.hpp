#pragma once

#include <tutti/call_site.hpp>

#include "async/time_source.hpp"
#include "call/call.hpp"
#include "call/call_numbers.hpp"

namespace tutti::runtime {

/// What the records of a group's calls say of it. They may outlast the group.
struct GroupLabel {
  using Ranks = std::shared_ptr<const std::vector<int>>;

  GroupLabel(std::uint64_t its_context, std::string&& its_name, std::string_view its_backend, Ranks ranks,
             std::optional<std::uint64_t> id)
      : context(its_context),
        name(std::move(its_name)),
        backend(its_backend),
        world_ranks(std::move(ranks)),
        scope_id(id) {}

  std::uint64_t context;
  std::string name;
  std::string backend;
  Ranks world_ranks;  ///< An empty list in a fake world, which may be vast.
  std::optional<std::uint64_t> scope_id;
};

/// What the flight recorder is told of a call.
struct CallSummary {
  const Signature& signature;
  std::uint64_t key;
  std::int64_t number;
  CallSite site;
  TimeSource::Tick began;
  int peer;
};

struct CallRecord {
  /// Fills in all but how the call ended.
  void describe(const std::shared_ptr<const GroupLabel>& label, const CallSummary& call) noexcept {
    if (group != label) group = label;  // It seldom differs, and comparing spares an atomic count.
    signature = call.signature;
    key = call.key;
    number = call.key == 0 ? call.number : unnumbered;  // A trace has only the numbers of key 0.
    site = call.site;
    began = call.began;
    peer = call.peer;
  }

  std::shared_ptr<const GroupLabel> group;
  Signature signature;
  std::uint64_t key = 0;
  std::int64_t number = unnumbered;
  CallSite site;
  TimeSource::Tick began = 0;
  TimeSource::Tick ended = 0;  ///< 0 while the call is pending.
  int peer = 0;                ///< The other rank of a send or a receive.
  errc error{};                ///< Zero unless the call has failed.
};

/// As in "main.cpp:12".
inline std::string text_of(const CallSite& site) { return std::string(site.file) + ":" + std::to_string(site.line); }

/// The flight recorder: the calls that a world has finished most recently.
class FlightRecorder {
 public:
  explicit FlightRecorder(std::size_t capacity) : ring_(capacity) {}

  /// The record to overwrite, or null if none are kept.
  CallRecord* next() noexcept {
    ++total_;
    if (ring_.empty()) return nullptr;
    if (next_ == ring_.size()) next_ = 0;
    return &ring_[next_++];
  }

  /// The record that was written last. Null if there is none.
  [[nodiscard]] const CallRecord* latest() const noexcept { return next_ == 0 ? nullptr : &ring_[next_ - 1]; }

  /// Calls are numbered from 0 as they finish. Appends those from `first` to before `end` that are still kept.
  void copy(std::uint64_t first, std::uint64_t end, std::vector<CallRecord>& records) const {
    for (first = std::max(first, overwritten()); first < end; ++first) records.push_back(ring_[first % ring_.size()]);
  }

  [[nodiscard]] std::uint64_t total() const noexcept { return total_; }
  [[nodiscard]] std::uint64_t overwritten() const noexcept {
    return total_ - std::min<std::uint64_t>(total_, ring_.size());
  }

 private:
  std::vector<CallRecord> ring_;
  std::size_t next_ = 0;
  std::uint64_t total_ = 0;
};

}  // namespace tutti::runtime
