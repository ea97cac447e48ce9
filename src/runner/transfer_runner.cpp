#include "runner/transfer_runner.hpp"

#include <fmt/format.h>

namespace tutti::runtime {

void TransferRunner::on_inputs_ready(Operation& operation) {
  if (prepare_input(operation)) services_.protocol.resume(*operation.transfer);
}

void TransferRunner::on_copied(Operation& operation) {
  if (!group_.failure()) return services_.protocol.resume(*operation.transfer);
  group_.finish(operation, group_.failure());
}

void TransferRunner::on_transfer_event(Operation& operation, native::Transfer& transfer) {
  if (transfer.event == native::Transfer::Event::sizes_known) return allocate_output(operation, transfer);
  if (transfer.error) [[unlikely]] {
    return on_transfer_error(operation, transfer);
  }
  on_matched(operation);
}

void TransferRunner::on_transfer_error(Operation& operation, const native::Transfer& transfer) {
  const Error error = *transfer.error;
  if (transfer.event == native::Transfer::Event::mismatch) return group_.on_mismatch(operation, error);
  if (transfer.event == native::Transfer::Event::group_failed) return group_.fail(error);
  const std::string message =
      fmt::format("{}; rank {} called at {}", error.message(), group_.members.rank, text_of(operation.site));
  on_call_failed(operation, Error(code_of(error), message, error.ranks()));
}

void TransferRunner::on_call_failed(Operation& operation, const Error& error) {
  group_.finish(operation, group_.make_failure(error));
}

void TransferRunner::allocate_output(Operation& operation, native::Transfer& transfer) {
  MatchInfo match{.envelope = transfer.envelope, .sizes = operation.call.sizes};
  if (transfer.kind() != CallKind::recv) {
    for (const native::PeerState& link : transfer.links) match.sizes[link.rank] = link.count;
  }
  try {
    operation.hooks->allocate_output(match, operation.call.collective);
    on_output_allocated(operation);
    services_.protocol.resume(transfer);
  } catch (...) {
    services_.protocol.refuse(transfer, group_.current_error());
  }
}

void TransferRunner::abort(Operation& operation) noexcept {
  const native::Transfer* transfer = operation.transfer;
  if (transfer != nullptr && transfer->is_exposed && transfer->event != native::Transfer::Event::succeeded) {
    services_.copier.unshare_output(operation);
  }
  release_transfer(operation);
}

}  // namespace tutti::runtime
