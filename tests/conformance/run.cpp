#include <algorithm>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include "conformance/case.hpp"
#include "support/placement.hpp"
#include "support/ranks.hpp"

namespace tutti::conformance {
namespace {

using Results = std::vector<AsyncTensor>;

/// A call that has started, and the tensors that it will fill.
struct Started {
  Work work;
  Results results;
};

Started pending(Results results) { return {.work = when_all(results), .results = std::move(results)}; }
Started filling(Work work, const Tensors& outputs) {
  return {.work = std::move(work), .results = {outputs.begin(), outputs.end()}};
}

/// Makes one member's calls. Only the library throws `Error`; a case that makes no sense throws something else.
class MemberCalls {
 public:
  MemberCalls(const Case& test, const Group& group) : test_(test), group_(group), own_(test.parts.at(group.rank())) {
    for (Tensor& tensor : own_.inputs) tensor = test::placed(tensor, group);
    for (Tensor& tensor : own_.grad_outputs) tensor = test::placed(tensor, group);
  }

  [[nodiscard]] const Tensors& inputs() const { return own_.inputs; }

  [[nodiscard]] Started forward() const { return test_.is_functional ? pending(functional()) : in_place(); }

  [[nodiscard]] Started backward() const {
    Results gradients = gradients_of(own_.grad_outputs);
    // An autograd gives each gradient the shape of its input.
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (own_.inputs.at(i).ndim() == 0 && gradients[i].numel() == 1) gradients[i] = gradients[i].reshape({});
    }
    return pending(std::move(gradients));
  }

  /// Whether the call may write to this rank's inputs.
  [[nodiscard]] bool writes_input() const {
    const bool is_root = group_.rank() == test_.root;
    return !test_.is_functional && (is("all_reduce") || is("all_reduce_coalesced") || (is("reduce") && is_root) ||
                                    (is("broadcast") && !is_root));
  }

 private:
  [[nodiscard]] bool is(std::string_view op) const { return test_.op == op; }
  [[noreturn]] void reject_op(std::string_view form) const {
    throw std::runtime_error(fmt::format("there is no {} form of {}", form, test_.op));
  }

  static const Tensor& only(const Tensors& tensors) {
    if (tensors.size() != 1) throw std::runtime_error(fmt::format("expected 1 tensor, but got {}", tensors.size()));
    return tensors.front();
  }

  [[nodiscard]] AllToAllOptions splits() const {
    return {.output_splits = own_.output_splits, .input_splits = own_.input_splits};
  }

  /// A tensor full of bytes that no case expects, so that an element left unwritten shows.
  [[nodiscard]] Tensor buffer(const Shape& shape) const try {
    Tensor tensor = Tensor::empty(shape, test_.dtype);
    if (tensor.numel() > 0) std::memset(tensor.mutable_data(), 0x7B, tensor.nbytes());
    return test::placed(tensor, group_);
  } catch (const Error& error) {
    throw std::runtime_error(error.what());
  }

  /// A buffer like `model`, with `rows` entries in dimension 0.
  [[nodiscard]] Tensor buffer(const Tensor& model, std::int64_t rows) const {
    Shape shape = model.ndim() == 0 ? Shape{1} : model.shape();
    shape[0] = rows;
    return buffer(shape);
  }

  static std::int64_t rows_of(const Tensor& tensor) { return tensor.ndim() == 0 ? 1 : tensor.size(0); }

  /// A buffer for each rank's input of this index.
  [[nodiscard]] Tensors buffers_for(std::size_t index) const {
    Tensors buffers;
    for (const Part& part : test_.parts) buffers.push_back(buffer(part.inputs.at(index).shape()));
    return buffers;
  }

  [[nodiscard]] Started in_place() const {
    const Tensors& inputs = own_.inputs;
    const ReduceOp op = test_.reduce_op;
    const int root = test_.root;
    const Tensors none;
    if (is("all_reduce")) return filling(group_.all_reduce(only(inputs), {.op = op}), inputs);
    if (is("all_reduce_coalesced")) return filling(group_.all_reduce_coalesced(inputs, {.op = op}), inputs);
    if (is("broadcast")) return filling(group_.broadcast(only(inputs), root), inputs);
    if (is("reduce")) {
      return filling(group_.reduce(only(inputs), root, {.op = op}), group_.rank() == root ? inputs : none);
    }
    return into_buffers();
  }

  [[nodiscard]] Started into_buffers() const {
    const Tensors& inputs = own_.inputs;
    const ReduceOp op = test_.reduce_op;
    const int root = test_.root;
    Tensors outputs;
    Work work;
    if (is("all_gather")) {
      outputs = buffers_for(0);
      work = group_.all_gather(outputs, only(inputs));
    } else if (is("all_gather_tensor")) {
      outputs = {buffer(only(inputs), rows_of(only(inputs)) * group_.size())};
      work = group_.all_gather(outputs[0], inputs[0]);
    } else if (is("reduce_scatter")) {
      outputs = {buffer(inputs.at(group_.rank()).shape())};
      work = group_.reduce_scatter(outputs[0], inputs, {.op = op});
    } else if (is("reduce_scatter_tensor")) {
      outputs = {buffer(only(inputs), rows_of(only(inputs)) / group_.size())};
      work = group_.reduce_scatter(outputs[0], inputs[0], {.op = op});
    } else if (is("gather")) {
      if (group_.rank() == root) outputs = buffers_for(0);
      work = group_.gather(outputs, only(inputs), root);
    } else if (is("scatter")) {
      const auto holder = std::ranges::max_element(test_.parts, {}, [](const Part& p) { return p.inputs.size(); });
      outputs = {buffer(holder->inputs.at(0).shape())};
      work = group_.scatter(outputs[0], inputs, root);
    } else if (is("all_to_all")) {
      outputs = buffers_for(group_.rank());
      work = group_.all_to_all(outputs, inputs);
    } else if (is("all_to_all_single")) {
      const Sizes& rows = own_.output_splits;
      outputs = {rows.empty() ? buffer(only(inputs).shape())
                              : buffer(only(inputs), std::reduce(rows.begin(), rows.end()))};
      work = group_.all_to_all(outputs[0], inputs[0], splits());
    } else {
      reject_op("c10d");
    }
    return filling(work, outputs);
  }

  [[nodiscard]] Results functional() const {
    const Tensors& xs = own_.inputs;
    const ReduceOp op = test_.reduce_op;
    if (is("all_reduce")) return {all_reduce(only(xs), group_, {.op = op})};
    if (is("broadcast")) return {broadcast(only(xs), test_.root, group_)};
    if (is("all_gather_tensor")) return {all_gather(only(xs), group_, {.dim = test_.dim})};
    if (is("reduce_scatter_tensor")) return {reduce_scatter(only(xs), group_, {.op = op, .dim = test_.dim})};
    if (is("all_to_all_single")) return {all_to_all(only(xs), group_, splits())};
    if (is("permute_tensor")) return {permute(only(xs), test_.destinations, group_)};
    if (is("all_reduce_coalesced")) return all_reduce_coalesced(xs, group_, {.op = op});
    if (is("all_gather_tensor_coalesced")) return all_gather_coalesced(xs, group_);
    if (is("reduce_scatter_tensor_coalesced")) return reduce_scatter_coalesced(xs, test_.dims, group_, {.op = op});
    reject_op("functional");
  }

  [[nodiscard]] Results gradients_of(const Tensors& ys) const {
    const ReduceOp op = test_.reduce_op;
    if (is("all_reduce")) return {all_reduce_backward(only(ys), group_, {.op = op})};
    if (is("broadcast")) return {broadcast_backward(only(ys), test_.root, group_)};
    if (is("all_gather_tensor")) return {all_gather_backward(only(ys), group_, {.dim = test_.dim})};
    if (is("reduce_scatter_tensor")) return {reduce_scatter_backward(only(ys), group_, {.op = op, .dim = test_.dim})};
    if (is("all_to_all_single")) return {all_to_all_backward(only(ys), group_, splits())};
    if (is("permute_tensor")) return {permute_backward(only(ys), test_.destinations, group_)};
    if (is("all_reduce_coalesced")) return all_reduce_coalesced_backward(ys, group_, {.op = op});
    if (is("all_gather_tensor_coalesced")) return all_gather_coalesced_backward(ys, group_);
    if (is("reduce_scatter_tensor_coalesced")) {
      return reduce_scatter_coalesced_backward(ys, test_.dims, group_, {.op = op});
    }
    reject_op("backward");
  }

  const Case& test_;
  const Group& group_;
  Part own_;
};

void compare(std::string_view what, const Results& got, const Tensors& expected) {
  if (got.size() != expected.size()) {
    throw std::runtime_error(fmt::format("got {} {}s, but expected {}", got.size(), what, expected.size()));
  }
  for (std::size_t i = 0; i < got.size(); ++i) {
    const Tensor result = test::fetched(got[i]);
    if (equal(result, expected[i])) continue;
    throw std::runtime_error(fmt::format("{} {} is {}, but should be {}", what, i, result, expected[i]));
  }
}

/// Checks that the call itself throws, and that the group still works.
asio::awaitable<void> expect_refusal(const Case& test, const MemberCalls& caller, Group group) {
  bool is_refused = false;
  try {
    std::ignore = test.has_backward ? caller.backward() : caller.forward();
  } catch (const Error& error) {
    if (error.code() != errc::invalid_argument && error.code() != errc::unsupported) throw;
    is_refused = true;
  }
  if (!is_refused) throw std::runtime_error("an invalid call was accepted");
  co_await group.barrier();
}

asio::awaitable<void> play(const Case& test, SharedWorld& world) {
  const Group group = world.group(test.group);
  if (!group) co_return;

  const MemberCalls caller(test, group);
  const Part& own = test.parts[group.rank()];
  if (!test.is_error || test.has_backward) {
    Tensors originals;
    for (const Tensor& input : own.inputs) originals.push_back(input.clone());
    const Started forward = caller.forward();
    co_await forward.work;
    if (!test.is_error) compare("output", forward.results, own.outputs);
    if (!caller.writes_input()) compare("input", {caller.inputs().begin(), caller.inputs().end()}, originals);
  }
  if (test.is_error) {
    co_await expect_refusal(test, caller, group);
  } else if (test.has_backward) {
    const Started backward = caller.backward();
    co_await backward.work;
    compare("gradient", backward.results, own.grad_inputs);
  }
}

}  // namespace

bool equal(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) return false;
  if (a.dtype() == DType::boolean) {
    return a.numel() == 0 || std::memcmp(a.contiguous().data(), b.contiguous().data(), a.nbytes()) == 0;
  }
  return visit_dtype(a.dtype(), [&]<class T>(std::type_identity<T>) { return a.to_vector<T>() == b.to_vector<T>(); });
}

void skip_unless_supported(int world_size, int group_size, DType dtype, std::optional<ReduceOp> op) {
  if (world_size > test::process_count().value_or(world_size)) throw Skipped("they need more ranks");
  if (op && !test::reduces_exactly(dtype, *op, group_size)) throw Skipped("NCCL lacks them or rounds otherwise");
}

WorldCase world_case_of(const Case& test) {
  const bool reduces = !test.is_error && (test.op.find("reduce") != std::string::npos || test.has_backward);
  skip_unless_supported(test.world_size, static_cast<int>(test.group.size()), test.dtype,
                        reduces ? std::optional(test.reduce_op) : std::nullopt);
  return {test.world_size, [test](SharedWorld& world) { return play(test, world); }};
}

}  // namespace tutti::conformance
