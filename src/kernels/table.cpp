// The loop that every kernel shares, and which dtypes use which. Highway includes this once per instruction set.

#include "kernels/table.hpp"

#include <cstdint>
#include <type_traits>

#include "kernels/integer_division.hpp"

// Processors with SSSE3 but not SSE4 are too rare to pay for in compile time. They get the baseline.
#define HWY_DISABLED_TARGETS HWY_SSSE3
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/table.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/copy-inl.hpp"
#include "kernels/formats-inl.hpp"
#include "kernels/operations-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tutti::kernels::HWY_NAMESPACE {
namespace {

/// Computes the whole vectors of `d` between elements `first` and `count`, and returns where it stopped.
template <Step step, class In, class Out, class D>
HWY_INLINE std::size_t run_vectors(D d, const typename In::Stored* left, const typename In::Stored* right,
                                   typename Out::Stored* sink, typename Out::Stored* second_sink, std::size_t first,
                                   std::size_t count, typename In::Lane operand) {
  const hn::Rebind<typename In::Stored, D> d_in;
  const hn::Rebind<typename Out::Stored, D> d_out;
  const auto operands = hn::Set(d, operand);
  std::size_t i = first;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    const auto a = In::decode(d, hn::LoadU(d_in, left + i));
    const auto b = In::decode(d, hn::LoadU(d_in, right + i));
    const auto result = Out::encode(d, apply<step>(d, a, b, operands));
    hn::StoreU(result, d_out, sink + i);
    if (second_sink != nullptr) hn::StoreU(result, d_out, second_sink + i);
  }
  return i;
}

/// As `run_vectors`, for bf16, with two elements in each lane. Neither then moves to another lane, which is what costs
/// the most.
template <Step step, class D>
HWY_INLINE std::size_t run_bf16_pairs(D d, const std::uint16_t* left, const std::uint16_t* right, std::uint16_t* sink,
                                      std::uint16_t* second_sink, std::size_t count, float operand) {
  const hn::RebindToUnsigned<D> d_pairs;
  const hn::Repartition<std::uint16_t, D> d_stored;
  const auto operands = hn::Set(d, operand);
  const auto upper = hn::Set(d_pairs, 0xFFFF0000);
  std::size_t i = 0;
  for (; i + hn::Lanes(d_stored) <= count; i += hn::Lanes(d_stored)) {
    const auto a = hn::BitCast(d_pairs, hn::LoadU(d_stored, left + i));
    const auto b = hn::BitCast(d_pairs, hn::LoadU(d_stored, right + i));
    const auto low =
        apply<step>(d, hn::BitCast(d, hn::ShiftLeft<16>(a)), hn::BitCast(d, hn::ShiftLeft<16>(b)), operands);
    const auto high = apply<step>(d, hn::BitCast(d, hn::And(a, upper)), hn::BitCast(d, hn::And(b, upper)), operands);
    const auto rounded_low = shift_right_rounded<16>(d_pairs, hn::BitCast(d_pairs, canonical_nan(d, low)));
    const auto rounded_high = round_at<16>(d_pairs, hn::BitCast(d_pairs, canonical_nan(d, high)));
    const auto result = hn::BitCast(d_stored, hn::OrAnd(rounded_low, rounded_high, upper));
    hn::StoreU(result, d_stored, sink + i);
    if (second_sink != nullptr) hn::StoreU(result, d_stored, second_sink + i);
  }
  return i;
}

/// A `Kernel`. The tail runs the same code on vectors of one lane, so it gives the same bits.
template <Step step, class In, class Out = In>
void run(const std::byte* left, const std::byte* right, std::byte* sink, std::byte* second_sink,
         std::size_t source_bytes, double operand) noexcept {
  using Lane = typename In::Lane;
  const auto* a = reinterpret_cast<const typename In::Stored*>(left);
  const auto* b = reinterpret_cast<const typename In::Stored*>(right);
  auto* out = reinterpret_cast<typename Out::Stored*>(sink);
  auto* second = reinterpret_cast<typename Out::Stored*>(second_sink);
  const std::size_t count = source_bytes / sizeof(*a);
  const auto scalar = std::is_floating_point_v<Lane> ? static_cast<Lane>(operand) : Lane{};
  std::size_t done = 0;
  if constexpr (hn::MaxLanes(hn::ScalableTag<Lane>()) > 1) {
    if constexpr (std::is_same_v<In, Bf16> && std::is_same_v<Out, Bf16>) {
      done = run_bf16_pairs<step>(hn::ScalableTag<Lane>(), a, b, out, second, count, scalar);
    } else {
      done = run_vectors<step, In, Out>(hn::ScalableTag<Lane>(), a, b, out, second, 0, count, scalar);
    }
  }
  run_vectors<step, In, Out>(hn::CappedTag<Lane, 1>(), a, b, out, second, done, count, scalar);
}

template <class In, class Out>
constexpr void add_floats(KernelTable& table, DType source, DType sink) {
  table.add(Step::sum, source, sink, &run<Step::sum, In, Out>);
  table.add(Step::product, source, sink, &run<Step::product, In, Out>);
  table.add(Step::min, source, sink, &run<Step::min, In, Out>);
  table.add(Step::max, source, sink, &run<Step::max, In, Out>);
  table.add(Step::average, source, sink, &run<Step::average, In, Out>);
  table.add(Step::quotient, source, sink, &run<Step::quotient, In, Out>);
  table.add(Step::scaled_sum, source, sink, &run<Step::scaled_sum, In, Out>);
  table.add(Step::scale, source, sink, &run<Step::scale, In, Out>);
}

template <class Format>
constexpr void add_halves(KernelTable& table, DType dtype) {
  add_floats<Format, Format>(table, dtype, dtype);
  add_floats<Format, Plain<float>>(table, dtype, DType::f32);
  add_floats<Plain<float>, Format>(table, DType::f32, dtype);
}

/// Adds the kernels of `T`. Wrapping sums and products do not depend on the sign, nor bitwise steps on the width.
template <class T>
constexpr void add_integers(KernelTable& table) {
  using Unsigned = Plain<std::make_unsigned_t<T>>;
  using Bytes = Plain<std::uint8_t>;
  constexpr DType dtype = dtype_of<T>;
  table.add(Step::sum, dtype, dtype, &run<Step::sum, Unsigned>);
  table.add(Step::product, dtype, dtype, &run<Step::product, std::conditional_t<sizeof(T) == 1, WideByte, Unsigned>>);
  table.add(Step::min, dtype, dtype, &run<Step::min, Plain<T>>);
  table.add(Step::max, dtype, dtype, &run<Step::max, Plain<T>>);
  table.add(Step::band, dtype, dtype, &run<Step::band, Bytes>);
  table.add(Step::bor, dtype, dtype, &run<Step::bor, Bytes>);
  table.add(Step::bxor, dtype, dtype, &run<Step::bxor, Bytes>);
  table.add(Step::average, dtype, dtype, &divide_integers<T, true>);
  table.add(Step::quotient, dtype, dtype, &divide_integers<T, false>);
}

constexpr void add_booleans(KernelTable& table) {
  constexpr DType dtype = DType::boolean;
  for (const Step step : {Step::sum, Step::max, Step::bor}) table.add(step, dtype, dtype, &run<Step::bor, Boolean>);
  for (const Step step : {Step::product, Step::min, Step::band}) {
    table.add(step, dtype, dtype, &run<Step::band, Boolean>);
  }
  table.add(Step::bxor, dtype, dtype, &run<Step::bxor, Boolean>);
}

constexpr KernelTable make_table() {
  KernelTable table(HWY_TARGET, {&copy<Locality::local>, &copy<Locality::remote>, &copy<Locality::non_temporal>},
                    &copy_interleaved);
  add_booleans(table);
  add_integers<std::int8_t>(table);
  add_integers<std::uint8_t>(table);
  add_integers<std::int16_t>(table);
  add_integers<std::uint16_t>(table);
  add_integers<std::int32_t>(table);
  add_integers<std::uint32_t>(table);
  add_integers<std::int64_t>(table);
  add_integers<std::uint64_t>(table);
  add_halves<F16>(table, DType::f16);
  add_halves<Bf16>(table, DType::bf16);
  // The steps that complex numbers have treat their two parts alike.
  for (const DType dtype : {DType::f32, DType::complex64}) add_floats<Plain<float>, Plain<float>>(table, dtype, dtype);
  for (const DType dtype : {DType::f64, DType::complex128}) {
    add_floats<Plain<double>, Plain<double>>(table, dtype, dtype);
  }
  return table;
}

const KernelTable* table_of_target() {
  static constexpr KernelTable table = make_table();
  return &table;
}

}  // namespace
}  // namespace tutti::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::kernels {

HWY_EXPORT(table_of_target);

const KernelTable& choose_kernel_table() noexcept {
  const KernelTable* table = HWY_DYNAMIC_DISPATCH(table_of_target)();
  chosen_kernel_table.store(table, std::memory_order_relaxed);
  return *table;
}

}  // namespace tutti::kernels
#endif
