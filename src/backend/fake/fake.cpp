#include "backend/fake/fake.hpp"

#include <algorithm>
#include <array>

namespace tutti::fake {
namespace {

void copy(const Collective& collective, std::int64_t from, std::int64_t to, std::int64_t count) {
  std::array<std::byte, 4096> buffer;  // NOLINT(cppcoreguidelines-pro-type-member-init): written before it is read.
  const auto step = static_cast<std::int64_t>(buffer.size() / size_of(collective.dtype));
  for (std::int64_t done = 0; done < count; done += step) {
    collective.input.read(from + done, std::min(step, count - done), buffer.data());
    collective.output.write(to + done, std::min(step, count - done), buffer.data());
  }
}

}  // namespace

void run(const Collective& collective, int rank, int size) {
  if (collective.is_in_place || collective.input.count() == 0 || collective.output.count() == 0) return;
  const CallKind kind = collective.kind;
  const bool splits_input =
      kind == CallKind::reduce_scatter || kind == CallKind::scatter || kind == CallKind::all_to_all;
  const bool splits_output = kind == CallKind::all_gather || kind == CallKind::gather || kind == CallKind::all_to_all;
  std::int64_t from = 0;
  std::int64_t to = 0;
  for (int peer = 0; peer < size; ++peer) {
    const std::int64_t sent =
        splits_input ? share_of(collective, collective.input_counts, peer) : collective.input.count();
    const std::int64_t wanted =
        splits_output ? share_of(collective, collective.output_counts, peer) : collective.output.count();
    if (splits_output || peer == rank) copy(collective, from, to, std::min(sent, wanted));
    if (splits_input) from += sent;
    if (splits_output) to += wanted;
  }
}

}  // namespace tutti::fake
