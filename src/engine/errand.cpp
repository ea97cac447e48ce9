#include "engine/errand.hpp"

#include <numeric>

#include "native/agreement.hpp"

namespace tutti::runtime {

void Errands::start(Call call, Then then) {
  std::list<Errand> fresh(1);  // It joins the others only once it has a transfer.
  Errand& errand = fresh.front();
  errand.owner = this;
  errand.self = fresh.begin();
  errand.call = std::move(call);
  errand.then = std::move(then);
  errand.transfer = &group_.engine().exchange()->start({.group = &group_.members(),
                                                        .call = &errand.call,
                                                        .payload = &errand.call.collective,
                                                        .listener = &errand,
                                                        .is_internal = true});
  errands_.splice(errands_.end(), fresh);
}

void Errands::start(const Collective& collective, Then then) {
  Call call;
  call.collective = collective;
  call.key = key_;
  sign(collective, call.signature);
  start(std::move(call), std::move(then));
}

void Errands::barrier(Then then) { start(Collective{}, std::move(then)); }

void Errands::send(const Tensor& message, int rank, Then then) {
  start(Collective{.kind = CallKind::send,
                   .dtype = message.dtype(),
                   .root = rank,
                   .count = message.numel(),
                   .input = FlatTensors(message)},
        std::move(then));
}

void Errands::receive(const Tensor& buffer, int rank, Then then) {
  start(Collective{.kind = CallKind::recv,
                   .dtype = buffer.dtype(),
                   .root = rank,
                   .count = buffer.numel(),
                   .output = FlatTensors(buffer)},
        std::move(then));
}

void Errands::maximum(std::uint64_t value, std::function<void(std::uint64_t)> then) {
  const Tensor number = Tensor::copy_of(std::array{value});
  start(Collective{.kind = CallKind::all_reduce,
                   .dtype = DType::u64,
                   .reduction = ReduceOp::max,
                   .count = 1,
                   .input = FlatTensors(number),
                   .output = FlatTensors(number),
                   .is_in_place = true},
        [number, take = std::move(then)](const Call&, std::int64_t) { take(number.at<std::uint64_t>(0)); });
}

std::vector<int> Errands::laggards() const {
  return errands_.empty() ? std::vector<int>() : native::find_stragglers(*errands_.front().transfer);
}

void Errands::all_gather(std::string_view bytes, std::function<void(std::vector<std::string>)> then) {
  Call call;
  call.collective.kind = CallKind::all_gather;
  call.collective.input = FlatTensors(Tensor::copy_of(std::as_bytes(std::span(bytes))));
  call.signature = {.kind = CallKind::all_gather, .counts = Counts::dynamic};
  call.key = key_ + 1;
  call.sizes.assign(group_.members().size(), std::ssize(bytes));
  start(std::move(call), [take = std::move(then)](const Call& done, std::int64_t) {
    std::vector<std::string> all;
    std::int64_t first = 0;
    for (const std::int64_t count : done.collective.output_counts) {
      done.collective.output.read(first, count, reinterpret_cast<std::byte*>(all.emplace_back(count, '\0').data()));
      first += count;
    }
    take(std::move(all));
  });
}

void Errands::Errand::on_event(native::Transfer& changed) {
  Communicator& group = owner->group_;
  native::Protocol& exchange = *group.engine().exchange();
  if (changed.error) return group.fail(Error(*changed.error));
  if (changed.event == native::Transfer::Event::sizes_known) {
    std::vector<std::int64_t>& counts = call.collective.output_counts = call.sizes;
    for (const native::PeerState& link : changed.links) counts[link.rank] = link.count;
    call.collective.output = FlatTensors(Tensor::empty({std::reduce(counts.begin(), counts.end())}, DType::u8));
    return exchange.resume(changed);
  }
  const std::int64_t received = changed.envelope.count;
  exchange.release(changed);
  std::list<Errand> finished;
  finished.splice(finished.end(), owner->errands_, self);
  if (then) then(call, received);
}

void Errands::cancel_all() {
  for (const Errand& errand : errands_) group_.engine().exchange()->release(*errand.transfer);
  errands_.clear();
}

}  // namespace tutti::runtime
