#include <tutti/flat_tensors.hpp>

#include <algorithm>
#include <tuple>
#include <vector>

#include "base/raise.hpp"
#include "tensor/layout.hpp"

namespace tutti {

/// The layouts of a FlatTensors that is not one contiguous block. Its copies share this until one of them appends.
class FlatTensors::Pieces {
 public:
  void add(const ElementLayout& layout) {
    if (pieces_.empty() || !pieces_.back().layout.absorb(layout)) pieces_.push_back({count_, layout});
    count_ += layout.count();
  }

  void keep(const std::shared_ptr<void>& owner) {
    if (owner.use_count() != 0) owners_.push_back(owner);
  }

  /// Appends the pieces of `flat`, which must have elements and must not share this list.
  void add(const FlatTensors& flat) {
    if (flat.scattered_) {
      for (const auto& owner : flat.pieces().owners_) keep(owner);
      for (const Piece& piece : flat.pieces().pieces_) add(piece.layout);
    } else {
      keep(flat.owner_);
      add(ElementLayout(flat.data_, flat.count_, flat.element_bytes_));
    }
  }

  /// Calls `visit(layout, first, count)` for each piece's part of a range, until it returns false. True if it never
  /// did.
  template <class Visit>
  [[nodiscard]] bool for_each_part(std::int64_t first, std::int64_t count, Visit visit) const {
    auto piece = std::ranges::upper_bound(pieces_, first, {}, &Piece::first) - 1;
    for (first -= piece->first; count != 0; ++piece, first = 0) {
      const std::int64_t length = std::min(count, piece->layout.count() - first);
      if (!visit(piece->layout, first, length)) return false;
      count -= length;
    }
    return true;
  }

  /// The extents of the pieces of `flat`, which has elements, ordered by their start.
  static std::vector<Extent> sorted_extents(const FlatTensors& flat) {
    if (!flat.scattered_) return {ElementLayout(flat.data_, flat.count_, flat.element_bytes_).extent()};
    std::vector<Extent> extents;
    extents.reserve(flat.pieces().pieces_.size());
    for (const Piece& piece : flat.pieces().pieces_) extents.push_back(piece.layout.extent());
    std::ranges::sort(extents, {}, &Extent::begin);
    return extents;
  }

 private:
  struct Piece {
    std::int64_t first;  // The number of elements before this piece.
    ElementLayout layout;
  };

  std::vector<Piece> pieces_;
  std::vector<std::shared_ptr<void>> owners_;
  std::int64_t count_ = 0;
};

const FlatTensors::Pieces& FlatTensors::pieces() const noexcept { return *static_cast<const Pieces*>(owner_.get()); }

void FlatTensors::hold_strided(const Tensor& tensor) {
  auto held = std::make_shared<Pieces>();
  held->keep(tensor.owner());
  held->add(ElementLayout(tensor));
  owner_ = std::move(held);
  scattered_ = true;
}

void FlatTensors::append(const FlatTensors& other) {
  if (other.count_ == 0) return;
  if (count_ == 0) {
    *this = other;
    return;
  }
  if (other.dtype_ != dtype_) reject("cannot append {} elements to {} ones", name_of(other.dtype_), name_of(dtype_));
  if (other.count_ > (INT64_MAX / element_bytes_) - count_) {
    reject("cannot append {} elements to {}: their bytes do not fit in 63 bits", other.count_, count_);
  }

  const bool same_owner = !owner_.owner_before(other.owner_) && !other.owner_.owner_before(owner_);
  const bool stays_dense = !scattered_ && !other.scattered_ && same_owner && data_ + dense_bytes() == other.data_;
  if (scattered_ && owner_.use_count() == 1 && &other != this) {
    static_cast<Pieces*>(owner_.get())->add(other);
  } else if (!stays_dense) {
    auto joined = std::make_shared<Pieces>();
    joined->add(*this);
    joined->add(other);
    owner_ = std::move(joined);
    scattered_ = true;
  }
  count_ += other.count_;
  borrowed_ = borrowed_ || other.borrowed_;
}

std::byte* FlatTensors::find_dense(std::int64_t first, std::int64_t count) const noexcept {
  std::byte* begin = nullptr;
  std::byte* end = nullptr;
  const auto continues = [&](const Row& row) {
    if (row.count > 1 && row.stride_bytes != element_bytes_) return false;
    if (begin == nullptr) begin = end = row.data;
    if (row.data != end) return false;
    end += row.count * element_bytes_;
    return true;
  };
  const bool unbroken = pieces().for_each_part(first, count, [&](const ElementLayout& layout, auto start, auto length) {
    return layout.for_each_row(start, length, continues);
  });
  return unbroken ? begin : nullptr;
}

void FlatTensors::gather(std::int64_t first, std::int64_t count, std::byte* to) const noexcept {
  std::ignore = pieces().for_each_part(first, count, [&](const ElementLayout& layout, auto start, auto length) {
    layout.read(start, length, to);
    to += length * element_bytes_;
    return true;
  });
}

void FlatTensors::scatter(std::int64_t first, std::int64_t count, const std::byte* from) const noexcept {
  std::ignore = pieces().for_each_part(first, count, [&](const ElementLayout& layout, auto start, auto length) {
    layout.write(start, length, from);
    from += length * element_bytes_;
    return true;
  });
}

bool FlatTensors::pieces_overlap(const FlatTensors& other) const {
  const std::vector<Extent> mine = Pieces::sorted_extents(*this);
  const std::vector<Extent> theirs = Pieces::sorted_extents(other);
  auto a = mine.begin();
  auto b = theirs.begin();
  while (a != mine.end() && b != theirs.end()) {
    if (a->end <= b->begin) {
      ++a;
    } else if (b->end <= a->begin) {
      ++b;
    } else {
      return true;
    }
  }
  return false;
}

FlatTensors FlatTensors::clone() const {
  const Tensor copy = Tensor::empty({count_}, dtype_);
  read(0, count_, static_cast<std::byte*>(copy.mutable_data()));
  return FlatTensors(copy);
}

}  // namespace tutti
