#include "mixed/steps.hpp"

#include <numeric>

namespace tutti::test {
namespace {

/// Choices that differ between ranks, for what is each rank's own affair.
Choices own_choices(const Setting& setting) { return Choices(setting.seed + 1 + setting.group().rank()); }

/// Keeps the memory that a step's calls borrow.
class BorrowedMemory {
 public:
  explicit BorrowedMemory(const Setting& setting) : group_(setting.group()), choices_(own_choices(setting)) {}

  /// A copy of a two-dimensional tensor, with any strides and in any kind of memory, borrowed or owning.
  Tensor place(const Tensor& values) {
    const Buffer buffer(values.shape(), values.dtype(), static_cast<Memory>(choices_.below(memory_count)),
                        [this](const Shape& shape, DType dtype) { return group_.zeros(shape, dtype); });
    buffer.tensor().copy_from(values);
    return buffer.view_of(choices_.one_in(2) ? buffer.storage() : borrowed(kept_.emplace_back(buffer.storage())));
  }

  Tensor new_output(const Tensor& values) { return place(values.new_zeros(values.shape())); }

 private:
  Group group_;
  Choices choices_;
  Tensors kept_;
};

/// A step that fills tensors.
class TensorStep : public Step {
 public:
  explicit TensorStep(const Setting& setting) : borrowed_memory(setting) {}

  [[nodiscard]] Task verify() const override {
    for (const Work& work : works) co_await work;
    for (const auto& [got, wanted] : expectations) {
      const Tensor tensor = co_await got;
      CHECK_SAME(tensor, wanted);
    }
  }

  void expect(AsyncTensor got, Tensor wanted) { expectations.emplace_back(std::move(got), std::move(wanted)); }

  BorrowedMemory borrowed_memory;
  std::vector<std::pair<AsyncTensor, Tensor>> expectations;
  std::vector<Work> works;  ///< Last, so that they go before the memory that they borrow.
};

/// Collectives in any of their forms: one alone, or several and a barrier in a batch.
class Collectives final : public Step {
 public:
  explicit Collectives(const Setting& setting) {
    const Group& group = setting.group();
    Choices choices(setting.seed);
    Choices own = own_choices(setting);
    const bool is_batch = choices.one_in(4);
    Batch batch = group.batch();
    for (int left = is_batch ? 1 + choices.below(4) : 1; left > 0; --left) {
      Trial trial = random_trial(choices.seed(), group.rank(), group.size());
      // The reference takes a custom function's operands in rank order, as a group does only on consecutive hosts.
      if (trial.op == ReduceOp::custom && setting.team != 0) trial.op = ReduceOp::sum;
      trial.key = setting.key;
      trial.is_borrowed = own.one_in(2);
      attempts_.emplace_back(trial, group, is_batch ? static_cast<const Calls&>(batch) : group);
    }
    if (is_batch) batch.barrier({.key = setting.key});
    submitted_ = batch.submit();
  }

  [[nodiscard]] Task verify() const override {
    for (const Attempt& attempt : attempts_) co_await attempt.verify();
    co_await submitted_;
  }

 private:
  std::vector<Attempt> attempts_;
  Work submitted_;
};

/// An even trial, and a rank's input and output for it as one tensor each.
struct Whole {
  Whole(CallKind kind, int root, Choices& choices, const Group& group) {
    const Trial trial{.kind = kind,
                      .dtype = static_cast<DType>(choices.below(dtype_count)),
                      .root = root,
                      .rows = choices.size(14),
                      .width = 1 + choices.below(3),
                      .seed = choices.seed()};
    input = concatenated(inputs_of(trial, group.rank(), group.size()));
    output = concatenated(outputs_of(trial, group.rank(), group.size()));
  }

  Tensor input;
  Tensor output;
};

/// Starts short, dense all-reduces one after another, which is what the fast path takes.
std::unique_ptr<Step> start_burst(const Setting& setting) {
  const Group& group = setting.group();
  auto step = std::make_unique<TensorStep>(setting);
  Choices choices(setting.seed);
  Tensors tensors;
  for (int left = 1 + choices.below(12); left > 0; --left) {
    const Shape shape{1 + choices.size(8)};
    const std::uint64_t seed = choices.seed();
    step->expect(tensors.emplace_back(sample(seed + group.rank(), shape)), sum_of_samples(seed, group.size(), shape));
  }
  for (const Tensor& tensor : tensors) {
    step->works.push_back(group.all_reduce(choices.one_in(2) ? tensor : borrowed(tensor), {.key = setting.key}));
  }
  return step;
}

std::unique_ptr<Step> start_coalesced(const Setting& setting) {
  const Group& group = setting.group();
  auto step = std::make_unique<TensorStep>(setting);
  Choices choices(setting.seed);
  const CallKind kind = std::array{CallKind::all_reduce, CallKind::broadcast, CallKind::all_gather,
                                   CallKind::reduce_scatter}[choices.below(4)];
  const bool is_functional = kind != CallKind::broadcast && choices.one_in(2);
  const bool has_outputs = !is_functional && (kind == CallKind::all_gather || kind == CallKind::reduce_scatter);
  const int root = choices.below(group.size());
  Tensors in, out, wanted;
  for (int left = 1 + choices.below(3); left > 0; --left) {
    const Whole whole(kind, root, choices, group);
    in.push_back(step->borrowed_memory.place(whole.input));
    out.push_back(has_outputs ? step->borrowed_memory.new_output(whole.output) : in.back());
    wanted.push_back(whole.output);
  }
  const std::uint64_t key = setting.key;
  std::vector<AsyncTensor> got(out.begin(), out.end());
  Work& work = step->works.emplace_back();
  if (kind == CallKind::broadcast) {
    work = group.broadcast_coalesced(in, root, {.key = key});
  } else if (kind == CallKind::all_reduce) {
    is_functional ? void(got = all_reduce_coalesced(in, group, {.key = key}))
                  : void(work = group.all_reduce_coalesced(in, {.key = key}));
  } else if (kind == CallKind::all_gather) {
    is_functional ? void(got = all_gather_coalesced(in, group, {.key = key}))
                  : void(work = group.all_gather_coalesced(out, in, {.key = key}));
  } else {
    is_functional ? void(got = reduce_scatter_coalesced(in, Sizes(in.size()), group, {.key = key}))
                  : void(work = group.reduce_scatter_coalesced(out, in, {.key = key}));
  }
  for (std::size_t i = 0; i < got.size(); ++i) step->expect(got[i], wanted[i]);
  return step;
}

/// A call whose input lies in its output, or the reverse, at this rank's share or at another's.
std::unique_ptr<Step> start_overlapping(const Setting& setting) {
  const Group& group = setting.group();
  auto step = std::make_unique<TensorStep>(setting);
  Choices choices(setting.seed);
  const CallKind kind =
      std::array{CallKind::all_gather, CallKind::reduce_scatter, CallKind::all_to_all}[choices.below(3)];
  const Whole whole(kind, 0, choices, group);
  const Tensor all = kind == CallKind::all_gather ? step->borrowed_memory.new_output(whole.output)
                                                  : step->borrowed_memory.place(whole.input);
  const std::int64_t rows = all.size(0) / group.size();
  const Tensor share = all.narrow(0, rows * (choices.one_in(2) ? group.rank() : 0), rows);
  if (kind == CallKind::all_gather) {
    share.copy_from(whole.input);
    step->works.push_back(group.all_gather(all, share, {.key = setting.key}));
  } else if (kind == CallKind::reduce_scatter) {
    step->works.push_back(group.reduce_scatter(share, all, {.key = setting.key}));
  } else {
    step->works.push_back(group.all_to_all(all, all, {.key = setting.key}));
  }
  step->expect(kind == CallKind::reduce_scatter ? share : all, whole.output);
  return step;
}

/// Functional calls in several groups, each on the pending result of the last, of which only the final one is kept.
class FunctionalChain {
 public:
  FunctionalChain(const Setting& setting, BorrowedMemory& borrowed_memory)
      : teams_(setting.teams), key_(first_key + setting.number), choices_(setting.seed) {
    const Shape shape{world().size() * (1 + choices_.size(10)), 1 + choices_.below(3)};
    for (int rank = 0; rank < world().size(); ++rank) values_.push_back(sample(setting.seed + rank, shape));
    pending_ = borrowed_memory.place(values_[world().rank()]);
    for (int left = 2 + choices_.below(4); left > 0; --left) choices_.one_in(3) ? reshape_in_world() : keep_shape();
  }

  void end_in(TensorStep& step) const { step.expect(pending_, values_[world().rank()]); }

 private:
  static constexpr std::uint64_t first_key = 1000;
  static constexpr std::int64_t most_gathered = 20'000;

  [[nodiscard]] const Group& world() const { return teams_.front().group; }

  /// A call in any team. Ranks outside it keep what they have.
  void keep_shape() {
    const auto& [ranks, group] = teams_[choices_.below(std::ssize(teams_))];
    const std::vector<int> order = choices_.permutation(static_cast<int>(ranks.size()));
    Tensors before;
    for (const int rank : ranks) before.push_back(values_[rank]);
    switch (choices_.below(3)) {
      case 0:
        for (const Tensor sum = reduced(before); const int rank : ranks) values_[rank] = sum;
        if (group) pending_ = all_reduce(pending_, group, {.key = key_});
        break;
      case 1:
        for (const int rank : ranks) values_[rank] = before[order[0]];
        if (group) pending_ = broadcast(pending_, order[0], group, {.key = key_});
        break;
      default:
        for (std::size_t from = 0; from < ranks.size(); ++from) values_[ranks[order[from]]] = before[from];
        if (group) pending_ = permute(pending_, order, group, {.key = key_});
    }
  }

  void reshape_in_world() {
    const int size = world().size();
    const int dim = choices_.below(2);
    const Tensors before = values_;
    const bool can_split = before[0].size(dim) % size == 0;
    if (can_split && choices_.one_in(2)) {
      values_ = reduced(before).chunk(size, dim);
      pending_ = reduce_scatter(pending_, world(), {.dim = dim, .key = key_});
    } else if (can_split && dim == 0) {
      for (int to = 0; to < size; ++to) {
        Tensors parts;
        for (const Tensor& sent : before) parts.push_back(sent.chunk(size)[to]);
        values_[to] = concatenated(parts);
      }
      pending_ = all_to_all(pending_, world(), {.key = key_});
    } else if (before[0].numel() <= most_gathered && choices_.one_in(2)) {
      values_.assign(size, concatenated(before, dim));
      pending_ = all_gather(pending_, world(), {.dim = dim, .key = key_});
    } else {
      for (Tensor& value : values_) value = value.transpose(0, 1);
      pending_ = pending_.transpose(0, 1);
    }
  }

  std::span<const Team> teams_;
  std::uint64_t key_;
  Choices choices_;
  Tensors values_;  // What each rank of the world will have.
  AsyncTensor pending_;
};

std::unique_ptr<Step> start_chain(const Setting& setting) {
  auto step = std::make_unique<TensorStep>(setting);
  FunctionalChain(setting, step->borrowed_memory).end_in(*step);
  return step;
}

/// Each rank sends a tensor to another, or to itself. It may be the pending result of a collective.
class Messages final : public TensorStep {
 public:
  explicit Messages(const Setting& setting) : TensorStep(setting) {
    const Group& group = setting.group();
    Choices choices(setting.seed);
    Choices own = own_choices(setting);
    const std::vector<int> destinations = choices.permutation(group.size());
    source_ = static_cast<int>(std::ranges::find(destinations, group.rank()) - destinations.begin());
    const Shape shape{choices.size(17), 1 + choices.below(3)};
    AsyncTensor sent = borrowed_memory.place(sample(setting.seed + group.rank(), shape));
    wanted_ = sample(setting.seed + source_, shape);
    if (choices.one_in(4)) {
      sent = all_reduce(sent, group, {.key = setting.key});
      wanted_ = sum_of_samples(setting.seed, group.size(), shape);
    }
    Batch batch = group.batch();
    const AllocatingCalls& calls = own.one_in(2) ? static_cast<const AllocatingCalls&>(batch) : group;
    const MessageOptions options{.tag = setting.number};
    const int from = own.one_in(3) ? any_source : source_;
    works.push_back(calls.send(sent, destinations[group.rank()], options));
    if (own.one_in(3)) {
      learned_ = calls.recv_tensor(from, options);
    } else {
      const Tensor buffer = borrowed_memory.new_output(wanted_);
      received_ = calls.recv(buffer, from, options);
      expect({received_.work(), buffer}, wanted_);
    }
    works.push_back(batch.submit());
  }

  [[nodiscard]] Task verify() const override {
    co_await TensorStep::verify();
    if (learned_) {
      const Message<Tensor> message = co_await *learned_;
      CHECK(message.source == source_);
      CHECK_SAME(message.value, wanted_);
    } else {
      CHECK(received_.wait().source == source_);
      CHECK(received_.wait().count == wanted_.numel());
    }
  }

 private:
  int source_ = 0;
  Tensor wanted_;
  Async<Received> received_;
  std::optional<Async<Message<Tensor>>> learned_;
};

/// One of the calls on objects, whose sizes differ by rank.
class Objects final : public Step {
 public:
  explicit Objects(const Setting& setting) {
    const Group& group = setting.group();
    const int rank = group.rank();
    Choices choices(setting.seed);
    for (int each = 0; each < group.size(); ++each) wanted_.push_back(any_object(choices));
    const int root = choices.below(group.size());
    const CallOptions options{.key = setting.key};
    switch (choices.below(5)) {
      case 0: all_ = group.all_gather_object(wanted_[rank], options); break;
      case 1:
        all_ = group.gather_object(wanted_[rank], root, options);
        if (rank != root) wanted_.clear();
        break;
      case 2:
        one_ = group.broadcast_object(wanted_[rank], root, options);
        wanted_ = {wanted_[root]};
        break;
      case 3:
        one_ = group.scatter_object(wanted_, root, options);
        wanted_ = {wanted_[rank]};
        break;
      default:
        // Its handle is dropped: the call owns its bytes.
        group.send_object(wanted_[rank], (rank + root) % group.size(), {.tag = setting.number});
        message_ = group.recv_object<Object>(any_source, {.tag = setting.number});
        wanted_ = {wanted_[(rank + group.size() - root) % group.size()]};
    }
  }

  [[nodiscard]] Task verify() const override {
    std::vector<Object> got = co_await all_;
    if (one_) got.push_back(co_await *one_);
    if (message_) {
      const Message<Object> message = co_await *message_;
      got.push_back(message.value);
    }
    CHECK((got == wanted_));
  }

 private:
  using Object = std::vector<std::vector<int>>;

  static Object any_object(Choices& choices) {
    Object object(choices.below(4));
    for (std::vector<int>& part : object) {
      const Shape shape{choices.size(17)};
      part = sample(choices.seed(), shape).to_vector<int>();
    }
    return object;
  }

  std::vector<Object> wanted_;
  Async<std::vector<Object>> all_;
  std::optional<Async<Object>> one_;
  std::optional<Async<Message<Object>>> message_;
};

template <class Kind>
std::unique_ptr<Step> start_one(const Setting& setting) {
  return std::make_unique<Kind>(setting);
}

}  // namespace

std::vector<int> Choices::permutation(int count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int last = count - 1; last > 0; --last) std::swap(order[last], order[below(last + 1)]);
  return order;
}

std::span<const StepKind> step_kinds() {
  constexpr StepKind collectives{"collectives", start_one<Collectives>};
  static constexpr std::array kinds{collectives,
                                    collectives,
                                    collectives,
                                    collectives,
                                    StepKind{"burst", start_burst},
                                    StepKind{"coalesced", start_coalesced},
                                    StepKind{"overlapping", start_overlapping},
                                    StepKind{"chain", start_chain, /*needs_world=*/true},
                                    StepKind{"messages", start_one<Messages>},
                                    StepKind{"objects", start_one<Objects>}};
  return kinds;
}

}  // namespace tutti::test
