#include "runner/gpu/confirmer.hpp"

namespace tutti::runtime {

void Confirmer::expect(Operation& receive) {
  calls_.receive(Tensor::empty({0}, DType::u8), receive.call.collective.root,
                 [this, &receive](const Call&, std::int64_t) { on_confirmed_(receive); });
}

void Confirmer::on_sent(Operation& send) {
  calls_.send(Tensor::empty({0}, DType::u8), send.call.collective.root,
              [this, &send](const Call&, std::int64_t) { on_confirmed_(send); });
}

void Confirmer::on_collectives_ended(const std::vector<Operation*>& collectives) {
  unconfirmed_.insert(unconfirmed_.end(), collectives.begin(), collectives.end());
  start_round();
}

void Confirmer::start_round() {
  if (is_in_round_ || unconfirmed_.empty()) return;
  is_in_round_ = true;
  calls_.all_reduce(confirmed_ + unconfirmed_.size(), ReduceOp::min, std::bind_front(&Confirmer::end_round, this));
}

void Confirmer::end_round(std::uint64_t ended_everywhere) {
  // A call's success can close the group or fail it, which empties the list.
  while (confirmed_ < ended_everywhere && !unconfirmed_.empty()) {
    Operation& collective = *unconfirmed_.front();
    unconfirmed_.pop_front();
    ++confirmed_;
    on_confirmed_(collective);
  }
  is_in_round_ = false;
  start_round();
}

void Confirmer::cancel_all() {
  calls_.cancel_all();
  unconfirmed_.clear();
}

}  // namespace tutti::runtime
