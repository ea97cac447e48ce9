// Announcements that no sound rank sends, and so that the public calls cannot make.
#include "native/agreement.hpp"

#include <doctest/doctest.h>

#include <limits>

namespace tutti::native {
namespace {

/// A call of rank 0 of 2, which takes in an announcement of rank 1.
class LocalCall {
 public:
  explicit LocalCall(const Signature& signature, bool is_internal = false) {
    group_.world_ranks = {0, 1};
    call_.signature = signature;
    transfer_.request = {.group = &group_,
                         .call = &call_,
                         .payload = &call_.collective,
                         .listener = nullptr,
                         .is_internal = is_internal};
    link_.transfer = &transfer_;
    link_.rank = 1;
  }

  bool accepts(const Signature& signature, std::vector<std::int64_t> extension = {}) {
    extension.reserve(1);  // A frame's payload has an address even when it is empty.
    RecvFrame announcement;
    announcement.header.signature = signature;
    announcement.payload = std::as_bytes(std::span(extension));
    announcement.header.extension_bytes = static_cast<std::uint8_t>(announcement.payload.size());
    const std::optional<Error> error = signature.kind == CallKind::send ? compare_message(link_, announcement, 4096)
                                                                        : compare_collective(link_, announcement);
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

TEST_CASE("a receive that allocates its output takes only a tensor whose shape has its count") {
  LocalCall receive({.kind = CallKind::recv, .counts = Counts::dynamic});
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
  LocalCall receive({.kind = CallKind::recv, .dtype = DType::f32, .count = 6});
  CHECK(receive.accepts(sending(0)));
  CHECK_FALSE(receive.accepts(sending(-1)));
  CHECK_FALSE(receive.accepts(sending(6, 1, static_cast<DType>(200))));
}

TEST_CASE("a dynamic size is not negative, and cannot make the sum overflow") {
  const auto gathering = [](std::int64_t size) {
    return Signature{.kind = CallKind::all_gather, .counts = Counts::dynamic, .count = size};
  };
  LocalCall users(gathering(0));
  CHECK(users.accepts(gathering(std::int64_t{1} << 40)));
  CHECK_FALSE(users.accepts(gathering(-1)));
  CHECK_FALSE(users.accepts(gathering(std::numeric_limits<std::int64_t>::max())));
  LocalCall backends(gathering(0), /*is_internal=*/true);
  CHECK(backends.accepts(gathering(16 << 20)));
  CHECK_FALSE(backends.accepts(gathering((16 << 20) + 1)));
}

}  // namespace
}  // namespace tutti::native
