#include "runner/native_runner.hpp"

#include "native/agreement.hpp"

namespace tutti::runtime {
namespace {

/// Null unless `operation` is a receive that has a transfer.
const native::Transfer* receive_of(const Operation& operation) noexcept {
  return operation.call.signature.kind == CallKind::recv ? operation.transfer : nullptr;
}

}  // namespace

bool NativeRunner::can_withdraw(const Operation& operation) const noexcept {
  const native::Transfer* receive = receive_of(operation);
  return receive != nullptr && receive->unopened > 0;
}

std::optional<std::uint64_t> NativeRunner::receive_progress(const Operation& operation) const noexcept {
  const native::Transfer* receive = receive_of(operation);
  if (receive == nullptr || receive->unopened > 0) return std::nullopt;
  return native::receive_progress(*receive);
}

bool NativeRunner::flush_if_buffered(Operation& operation) {
  if (operation.transfer == nullptr || !native::is_buffered_send(*operation.transfer)) return false;
  services_.protocol.flush();
  if (!native::needs_peers(*operation.transfer)) group_.finish(operation, nullptr);
  return true;
}

void NativeRunner::revoke() {
  group_.members.is_broken = true;
  if (!group_.scheduler.has_left_world()) services_.protocol.revoke(group_.members);
}

}  // namespace tutti::runtime
