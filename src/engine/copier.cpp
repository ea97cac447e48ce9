#include "engine/copier.hpp"

#include "engine/communicator.hpp"

namespace tutti::runtime {

bool Copier::separate_input(Operation& operation) {
  const Collective& call = operation.call.collective;
  Job& job = operation.copy;
  job.operation = &operation;
  job.other = FlatTensors(Tensor::empty({call.input.count()}, call.dtype));
  if (copy_slice(job)) return true;
  jobs_.push_back(job);
  return false;
}

void Copier::cut_off_output(Operation& operation) noexcept {
  Job& job = operation.copy;
  job.operation = &operation;
  job.kind = Job::Kind::cut_off_output;
  cut_off_slice(job);  // Peers that are awake stop at once.
  jobs_.push_back(job);
}

bool Copier::copy_slice(Job& job) noexcept {
  Collective& call = job.operation->call.collective;
  const auto most = static_cast<std::int64_t>(native::progress_bytes / size_of(call.dtype));
  const std::int64_t count = std::min(most, call.input.count() - job.copied);
  call.input.read(job.copied, count, job.other.dense(job.copied, count));
  job.copied += count;
  if (job.copied < call.input.count()) return false;
  std::swap(call.input, job.other);
  return true;
}

bool Copier::cut_off_slice(const Job& job) noexcept {
  const Operation& operation = *job.operation;
  transport::shm::Arena& arena = operation.engine()->network()->arena();
  return arena.unshare(operation.call.collective.output.dense(0, 1), native::progress_bytes);
}

void Copier::run() {
  Job& job = jobs_.front();
  if (!(job.kind == Job::Kind::separate_input ? copy_slice(job) : cut_off_slice(job))) return;
  job.unlink();
  job.operation->group().on_copied(*job.operation);
}

}  // namespace tutti::runtime
