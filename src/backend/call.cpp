#include "backend/call.hpp"

#include <fmt/format.h>

namespace tutti {

std::string_view first_difference(const Signature& a, const Signature& b) noexcept {
  if (is_point_to_point(a.kind)) {
    return a.digest != b.digest ? "device or backend" : (a.dtype != b.dtype ? "dtype" : "count");
  }
  if (a.kind != b.kind || a.counts != b.counts) return "kind of call";
  if (a.dtype != b.dtype) return "dtype";
  if (a.op != b.op) return "reduction";
  if (a.root != b.root) return "root";
  if (a.count != b.count) return "count";
  return "shape, splits, number of tensors, device or backend";
}

std::string describe(const Signature& signature) {
  std::string text(name_of(signature.kind));
  if (signature.counts == Counts::refused) return text + " with a bad argument";
  if (signature.kind == CallKind::barrier) return signature.counts == Counts::roll_call ? "monitored_barrier" : text;
  if (signature.kind == CallKind::recv && signature.counts == Counts::learned) return text;
  text += fmt::format("({}", name_of(signature.dtype));
  if (signature.counts == Counts::same) text += fmt::format(", {} elements", signature.count);
  if (signature.counts == Counts::learned) text += ", learning the sizes";
  if (reduces(signature.kind)) text += fmt::format(", {}", name_of(signature.op));
  if (has_root(signature.kind)) text += fmt::format(", root {}", signature.root);
  return text + ")";
}

Error mismatch_between(int rank, const Signature& call, int other_rank, const Signature& other_call) {
  const auto side = [&](bool lower) {
    const bool first = lower == (rank < other_rank);
    return fmt::format("rank {} called {}", first ? rank : other_rank, describe(first ? call : other_call));
  };
  return {errc::mismatch,
          fmt::format("the ranks disagree on the {}: {}, but {}", first_difference(call, other_call), side(true),
                      side(false)),
          {rank, other_rank}};
}

}  // namespace tutti
