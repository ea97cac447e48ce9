#include "simulator/operands.hpp"

#include <tutti/group.hpp>

#include <bit>

namespace tutti::simulator {

std::int64_t share(const Step& step, int from, int to) {
  if (!step.is_uneven) return step.count;
  const auto uneven = [&](int a, int b) { return step.count * static_cast<int>(mix(mix(step.salt, a), b) % 4) / 3; };
  if (step.verb == Verb::all_gather || step.verb == Verb::gather) return uneven(from, 0);
  return step.verb == Verb::all_to_all ? uneven(from, to) : uneven(0, to);
}

Shares shares_from(const Step& step, int from, int size) {
  Shares shares(size);
  for (int to = 0; to < size; ++to) shares[to] = share(step, from, to);
  return shares;
}

Shares shares_to(const Step& step, int to, int size) {
  Shares shares(size);
  for (int from = 0; from < size; ++from) shares[from] = share(step, from, to);
  return shares;
}

std::int64_t total(const Shares& shares) { return std::reduce(shares.begin(), shares.end()); }

std::int64_t input_count(const Step& step, int rank, int size) {
  return step.has_part_for_each() ? total(shares_from(step, rank, size)) : share(step, rank, 0);
}

void round_all(const Step& step, Values& values) {
  if (step.dtype != DType::bf16) return;
  for (float& value : values) value = BFloat16(value);
}

/// Every bit of each value is used, so a sum in another order comes out differently.
Values input_part(const Step& step, int rank, std::int64_t offset, std::int64_t count) {
  Values values(count);
  const auto salt = static_cast<std::uint32_t>(mix(step.salt, rank));
  const std::uint32_t kept_bits = step.dtype == DType::bf16 ? 0xFFFF0000U : ~0U;
  std::uint32_t bits = (static_cast<std::uint32_t>(offset) + salt) * 0x9E3779B1U;
  for (float& value : values) {
    const float exact = static_cast<float>(static_cast<std::int32_t>(bits ^ (bits >> 15U) ^ salt)) * 0x1p-30F;
    value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(exact) & kept_bits);
    bits += 0x9E3779B1U;
  }
  return values;
}

std::array<Step, 2> members_of(const Step& step) {
  std::array members{step, step};
  for (Step& member : members) member.is_coalesced = false;
  members[1].count /= 2;
  members[1].dtype = DType::f32;
  ++members[1].salt;
  return members;
}

SplitChoice split_choice(const Step& step, int rank) {
  Random random(mix(step.salt, rank));
  return {.color = random.pick({0, 0, 1, no_color}), .key = random.below(3)};
}

}  // namespace tutti::simulator
