#include "mesh/tensor_meta.hpp"

#include <algorithm>

#include "group/validate.hpp"
#include "mesh/collectives.hpp"

namespace tutti::mesh {
namespace {

/// Gathers the ranks' dtypes and shapes along one dimension, and fails the call unless they are equal.
class MetaComparison final : public runtime::CallHooks {
 public:
  /// The dtype, the number of dimensions or else -1, and the sizes.
  using Record = std::array<std::int64_t, 2 + Shape::max_dims>;

  MetaComparison(int ranks, std::string preface, std::string_view advice)
      : records(Tensor::empty({ranks, Record().size()}, DType::i64)), preface_(std::move(preface)), advice_(advice) {}

  static Tensor record_of(const Tensor& tensor, TensorMeta meta) {
    Record record{static_cast<int>(tensor.dtype()), -1};
    if (meta == TensorMeta::dtype_and_shape) {
      record[1] = tensor.ndim();
      std::ranges::copy(tensor.shape(), record.begin() + 2);
    }
    return Tensor::copy_of(record);
  }

  const Tensor records;

 private:
  [[nodiscard]] std::span<std::int64_t> of(int rank) const { return records.select(0, rank).span<std::int64_t>(); }

  [[nodiscard]] std::string describe(int rank) const {
    const std::span<std::int64_t> record = of(rank);
    std::string text = fmt::format("rank {} has {}", rank, static_cast<DType>(record[0]));
    if (record[1] < 0 || std::cmp_greater(record[1], Shape::max_dims)) return text;
    return fmt::format("{} {}", text, Shape(record.subspan(2, record[1])));
  }

  void on_success(const runtime::MatchInfo& /*match*/) override {
    for (int rank = 1; rank < records.size(0); ++rank) {
      if (std::ranges::equal(of(rank), of(0))) continue;
      throw Error(errc::mismatch, fmt::format("{}, {} but {}{}", preface_, describe(0), describe(rank), advice_),
                  {0, rank});
    }
  }

  std::string preface_;
  std::string advice_;
};

}  // namespace

// The dimensions are compared one after another, so that a difference anywhere reaches every rank as a failed input.
Work compare_meta(const Tensor& tensor, const DeviceMesh& mesh, TensorMeta meta, const char* name,
                  std::string_view advice, const CallOptions& options, std::vector<Work>& started) {
  const Tensor record = MetaComparison::record_of(tensor, meta);
  Work work;
  for (int dim = 0; dim < mesh.ndim() && mesh.coordinate(); ++dim) {
    if (mesh.size(dim) == 1) continue;
    const std::string label = mesh.names().empty() ? std::to_string(dim) : mesh.names()[dim];
    const auto comparison = std::make_shared<MetaComparison>(
        mesh.size(dim), fmt::format("{}: along mesh dimension {}", name, label), advice);
    const DimGroup dim_group{.group = mesh.group(dim), .name = name, .options = options, .started = &started};
    work = dim_group.start(CallKind::all_gather, [&](CallBuilder& builder) {
      validate::all_gather(builder, comparison->records, AsyncTensor(work, record), {});
      builder.run_natively();
      builder.set_hooks(comparison);
    });
  }
  return work;
}

}  // namespace tutti::mesh

namespace tutti {

Work check_tensor_meta(const Input& tensor, const DeviceMesh& mesh, TensorMeta meta, const CallOptions& options) {
  constexpr const char* name = "check_tensor_meta";
  return mesh::start_steps(mesh.groups(), name, options, [&](std::vector<Work>& started) {
    const Work alike = mesh::compare_meta(tensor.unfinished(), mesh, meta, name, "", options, started);
    return tensor.producer() ? when_all(alike, Work({tensor.producer()})) : alike;
  });
}

}  // namespace tutti
