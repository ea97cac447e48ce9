#include "runner/copier.hpp"

#include "native/protocol.hpp"

namespace tutti::runtime {

bool Copier::separate_input(Operation& operation) {
  const Collective& call = operation.call.collective;
  operation.input_copy =
      std::make_unique<InputCopy>(InputCopy{.other = FlatTensors(Tensor::empty({call.input.count()}, call.dtype))});
  if (copy_slice(operation)) return true;
  operations_.push_back(operation);
  return false;
}

void Copier::unshare_output(Operation& operation) noexcept {
  operation.is_memory_in_use = true;
  unshare_slice(operation);  // Peers that are awake stop at once.
  operations_.push_back(operation);
  scheduler_.hold_failures();
}

bool Copier::copy_slice(Operation& operation) noexcept {
  Collective& call = operation.call.collective;
  InputCopy& copy = *operation.input_copy;
  const auto most = static_cast<std::int64_t>(native::progress_bytes / size_of(call.dtype));
  const std::int64_t count = std::min(most, call.input.count() - copy.copied);
  call.input.read(copy.copied, count, copy.other.dense(copy.copied, count));
  copy.copied += count;
  if (copy.copied < call.input.count()) return false;
  std::swap(call.input, copy.other);
  return true;
}

bool Copier::unshare_slice(const Operation& operation) noexcept {
  return arena_.unshare(operation.call.collective.output.dense(0, 1), native::progress_bytes);
}

[[gnu::noinline]] bool Copier::run() {
  if (empty()) return false;
  Operation& operation = operations_.front();
  const bool is_unsharing = operation.is_memory_in_use;
  if (!(is_unsharing ? unshare_slice(operation) : copy_slice(operation))) return true;
  operations_.pop_front();
  operation.is_memory_in_use = false;
  if (is_unsharing) scheduler_.release_failures();
  static_cast<CopyingRunner*>(operation.runner)->on_copied(operation);
  return true;
}

}  // namespace tutti::runtime
