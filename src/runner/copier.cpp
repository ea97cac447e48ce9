#include "runner/copier.hpp"

#include "native/protocol.hpp"

namespace tutti::runtime {

bool Copier::separate_input(Operation& operation) {
  const Collective& call = operation.call.collective;
  LocalCopy& copy = operation.copy;
  copy.operation = &operation;
  copy.other = FlatTensors(Tensor::empty({call.input.count()}, call.dtype));
  if (copy_slice(copy)) return true;
  copies_.push_back(copy);
  return false;
}

void Copier::unshare_output(Operation& operation) noexcept {
  LocalCopy& copy = operation.copy;
  copy.operation = &operation;
  copy.kind = LocalCopy::Kind::unshare_output;
  unshare_slice(copy);  // Peers that are awake stop at once.
  copies_.push_back(copy);
  scheduler_.hold_failures();
}

bool Copier::copy_slice(LocalCopy& copy) noexcept {
  Collective& call = copy.operation->call.collective;
  const auto most = static_cast<std::int64_t>(native::progress_bytes / size_of(call.dtype));
  const std::int64_t count = std::min(most, call.input.count() - copy.copied);
  call.input.read(copy.copied, count, copy.other.dense(copy.copied, count));
  copy.copied += count;
  if (copy.copied < call.input.count()) return false;
  std::swap(call.input, copy.other);
  return true;
}

bool Copier::unshare_slice(const LocalCopy& copy) noexcept {
  return arena_.unshare(copy.operation->call.collective.output.dense(0, 1), native::progress_bytes);
}

void Copier::run() {
  LocalCopy& copy = copies_.front();
  const bool is_unsharing = copy.kind == LocalCopy::Kind::unshare_output;
  if (!(is_unsharing ? unshare_slice(copy) : copy_slice(copy))) return;
  copy.unlink();
  if (is_unsharing) scheduler_.release_failures();
  static_cast<CopyingRunner*>(copy.operation->runner)->on_copied(*copy.operation);
}

}  // namespace tutti::runtime
