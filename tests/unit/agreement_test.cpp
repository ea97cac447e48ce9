// Open frames that no sound rank sends, and so that the public calls cannot make.
#include "native/agreement.hpp"

#include <doctest/doctest.h>

#include <limits>

namespace tutti::native {
namespace {

/// A call of rank 0 of 2, which takes in an open frame of rank 1.
class Listener {
 public:
  explicit Listener(const Signature& signature, bool is_own = false) {
    group_.world_ranks = {0, 1};
    call_.signature = signature;
    transfer_.request = {
        .group = &group_, .call = &call_, .payload = &call_.collective, .owner = nullptr, .is_own = is_own};
    link_.transfer = &transfer_;
    link_.rank = 1;
  }

  bool accepts(const Signature& signature, std::vector<std::int64_t> note = {}) {
    note.reserve(1);  // A frame's payload has an address even when it is empty.
    RecvFrame open;
    open.header.signature = signature;
    open.payload = std::as_bytes(std::span(note));
    open.header.note_bytes = static_cast<std::uint8_t>(open.payload.size());
    const std::optional<Error> error =
        signature.kind == CallKind::send ? compare_message(link_, open, 4096) : compare_collective(link_, open);
    if (!error) return true;
    CHECK(error->code() == errc::mismatch);
    CHECK(std::ranges::count(error->ranks(), 1) == 1);
    return false;
  }

 private:
  GroupView group_;
  Call call_;
  Transfer transfer_;
  PeerState link_;
};

Signature sending(std::int64_t count, int dims = 1, DType dtype = DType::f32) {
  return {.kind = CallKind::send, .dtype = dtype, .root = dims, .count = count};
}

TEST_CASE("a receive that makes its own room takes only a tensor whose shape has its count") {
  Listener receive({.kind = CallKind::recv, .counts = Counts::dynamic});
  CHECK(receive.accepts(sending(6)));
  CHECK(receive.accepts(sending(6, 2), {2, 3}));
  CHECK(receive.accepts(sending(0, 2), {0, 3}));
  CHECK(receive.accepts(sending(1, 0)));
  CHECK_FALSE(receive.accepts(sending(7, 2), {2, 3}));
  CHECK_FALSE(receive.accepts(sending(6, 2), {1 << 20, 1 << 20}));
  CHECK_FALSE(receive.accepts(sending(6, 2), {-2, -3}));
  CHECK_FALSE(receive.accepts(sending(6, 2)));
  CHECK_FALSE(receive.accepts(sending(-1)));
  CHECK_FALSE(receive.accepts(sending(std::int64_t{1} << 62)));
  CHECK_FALSE(receive.accepts(sending(6, 1, static_cast<DType>(200))));
}

TEST_CASE("a receive into a buffer takes no negative count") {
  Listener receive({.kind = CallKind::recv, .dtype = DType::f32, .count = 6});
  CHECK(receive.accepts(sending(0)));
  CHECK_FALSE(receive.accepts(sending(-1)));
  CHECK_FALSE(receive.accepts(sending(6, 1, static_cast<DType>(200))));
}

TEST_CASE("a learned size is not negative, and cannot make the sum overflow") {
  const auto gathering = [](std::int64_t size) {
    return Signature{.kind = CallKind::all_gather, .counts = Counts::dynamic, .count = size};
  };
  Listener users(gathering(0));
  CHECK(users.accepts(gathering(std::int64_t{1} << 40)));
  CHECK_FALSE(users.accepts(gathering(-1)));
  CHECK_FALSE(users.accepts(gathering(std::numeric_limits<std::int64_t>::max())));
  Listener backends(gathering(0), /*is_own=*/true);
  CHECK(backends.accepts(gathering(16 << 20)));
  CHECK_FALSE(backends.accepts(gathering((16 << 20) + 1)));
}

}  // namespace
}  // namespace tutti::native
